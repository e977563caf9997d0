"""Run a candidate on the inputs that one state was given, once the live task is done.

The shadow's task is the live one with that state's work swapped for the candidate's, so it is
compared with live like any other shadow. The other states' steps are copied, not run.
"""

from dataclasses import dataclass, replace
from typing import Any

from agentreach.protocol.canonical import canonical_json
from agentreach.runtime.decisions import describe_models
from agentreach.runtime.engine import Engine
from agentreach.runtime.limits import NO_LIMITS
from agentreach.runtime.run import Run
from agentreach.runtime.shadow import follow
from agentreach.runtime.workflows.handoffs import terms_of
from agentreach.runtime.workflows.heartbeats import watched
from agentreach.runtime.workflows.place import REVIEW, Place
from agentreach.runtime.workflows.states import State
from agentreach.runtime.workflows.workers import AgentWorker, Attempt
from agentreach.state.journal import Journal
lazy from agentreach.runtime.workflows.workflow import Workflow

type _Workflow = Workflow

_KEPT = "shadowed:"


def keep_for_shadows(attempt: Attempt, place: Place, output: dict[str, Any], target: str) -> None:
    kept = {"visit": place.visit, "thread": attempt.thread, "handoff": attempt.handoff}
    kept |= {"given": attempt.data, "output": output, "to": target}
    kept["rest"] = {name: value for name, value in place.data.items() if name not in output}
    attempt.run.journal.offer(_KEPT + attempt.thread, kept)


def follow_states(workflow: Workflow, engine: Engine, live_id: str) -> None:
    for state in workflow.states:
        # Where live's agents gave no output, a shadow would have nothing to disagree with.
        if state.shadowing and Journal(engine.store, live_id).starting(f"{_KEPT}{state.name}/"):
            follow(engine, replace(state.shadowing, agent=StateShadow(workflow, state)), live_id)


@dataclass(frozen=True)
class StateShadow:
    workflow: _Workflow
    state: State
    limits = NO_LIMITS

    @property
    def name(self) -> str:
        return self.workflow.name

    @property
    def fingerprint(self) -> str:
        return self.workflow.fingerprint

    def describe(self, run: Run) -> dict[str, Any]:
        candidate = self.state.candidate
        models = [candidate.agent.chat_model] if isinstance(candidate, AgentWorker) else []
        described = describe_models(run, models)
        marks = described.get("attributes", {}) | {"shadowed_state": self.state.name}
        return described | {"attributes": marks}

    async def execute(self, run: Run) -> dict[str, Any]:
        """Live's output, with each field that the candidate gave differently."""
        record = run.parts.store.get(run.record.context["start"]["parent_task_id"])
        assert record is not None
        live, output = Run(run.parts, record), dict(record.data["output"])
        run.begin("executing", f"the candidate for {self.state.name} runs")
        self._copy_other_states(live, run)
        kept = live.journal.starting(f"{_KEPT}{self.state.name}/").values()
        for visit in sorted(kept, key=lambda visit: visit["visit"]):
            own, theirs = await self._ask(run, visit), visit["output"]
            output = {k: v for k, v in output.items() if k in own or k not in theirs}
            for name, value in own.items():
                if name not in theirs or canonical_json(value) != canonical_json(theirs[name]):
                    output[name] = value
            choice = self.workflow.chooser.choose(self.state.name, visit["rest"] | own)
            if (target := choice.state if choice.moved else REVIEW) != visit["to"]:
                output["would_go_to"] = target
        return output

    async def _ask(self, run: Run, visit: dict[str, Any]) -> dict[str, Any]:
        assert self.state.candidate is not None
        attempt = Attempt(run, visit["thread"], visit["given"], visit["handoff"])
        work = terms_of(self.workflow, run).output_of(self.state, self.state.candidate, attempt)
        return await watched(run, self.workflow.heartbeat_of(self.state.name), work)

    def _copy_other_states(self, live: Run, run: Run) -> None:
        said = [message for some in live.journal.starting("said:").values() for message in some]
        for step in [*said, *live.journal.starting("step:").values()]:
            if not step["thread"].startswith(f"{self.state.name}/"):
                if step["kind"] == "decision":
                    step["reused"] = True
                elif step.get("answered_by") in ("tool", "reconciled"):
                    step["answered_by"] = "live"
                run.trace(step | {"task_id": run.task_id, "batch": run.batch})
