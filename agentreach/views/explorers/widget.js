// Python draws every pane. An element with `data-ask` holds the request that using it sends.
const PANES = ["head", "groups", "list", "main"];
const TYPING_MS = 350;

function reveal(line) {
  for (let box = line; box; box = box.parentElement.closest("details")) box.open = true;
  const pane = line?.closest(".pane");
  pane?.scrollBy(0, line.getBoundingClientRect().top - pane.getBoundingClientRect().top - 120);
}

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = `ar explorer ${model.get("_look")} tex2jax_ignore mathjax_ignore`;
  // Keys pressed here are not the notebook's shortcuts.
  root.dataset.lmSuppressShortcuts = "true";
  el.append(root);

  const add = (parent, className) =>
    parent.appendChild(Object.assign(document.createElement("div"), { className }));
  const keyOf = (pane) => pane.querySelector("[data-key]")?.dataset.key;
  const listeners = {};
  for (const name of PANES) {
    const pane = add(root, `pane ${name}`);
    const draw = () => {
      const [key, top, focused] = [keyOf(pane), pane.scrollTop, pane.matches(":focus-within")];
      pane.innerHTML = model.get(`_${name}`);
      pane.scrollTop = keyOf(pane) === key ? top : 0;
      if (focused) pane.querySelector('[aria-current="true"]')?.focus();
    };
    listeners[`change:_${name}`] = draw;
    draw();
  }
  const message = add(root, "message");
  message.setAttribute("role", "status");
  add(root, "patience").textContent = "Waiting for the kernel…";

  // Every view of a widget hears every answer, so each knows its own by their ids.
  const waiting = new Map();
  listeners["msg:custom"] = ({ id, html }) => {
    const target = waiting.get(id);
    if (!waiting.delete(id)) return;
    target.innerHTML = html;
    root.ariaBusy = waiting.size > 0;
  };
  function ask(element, more = {}, target = message) {
    const id = Math.random().toString(36);
    waiting.set(id, target);
    root.ariaBusy = true;
    model.send({ id, request: { ...JSON.parse(element.dataset.ask), ...more } });
  }

  let typing;
  function submit(form, submitter) {
    clearTimeout(typing);
    ask(form, Object.fromEntries(new FormData(form, submitter)));
  }
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(event.target, event.submitter);
  });
  root.addEventListener("input", ({ target }) => {
    if (!target.form?.matches(".filters")) return;
    clearTimeout(typing);
    typing = setTimeout(() => submit(target.form), target.matches("select") ? 0 : TYPING_MS);
  });
  root.addEventListener("click", ({ target }) => {
    const button = target.closest("button[data-ask]");
    if (button) ask(button);
    const step = target.dataset.step;
    if (step) reveal([...root.querySelectorAll("details")].find((d) => d.dataset.ask === step));
    if (message.contains(target) && getSelection().isCollapsed) message.replaceChildren();
  });
  const fill = ({ target }) => {
    if (target.open && target.dataset.ask && target.children.length === 1) {
      ask(target, {}, add(target, "whole"));
    }
  };
  root.addEventListener("toggle", fill, true);
  root.addEventListener("keydown", (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || !event.target.matches(".item")) return;
    event.preventDefault();
    const items = [...event.target.closest(".pane").querySelectorAll(".item")];
    const next = items[items.indexOf(event.target) + move];
    next?.focus();
    next?.click();
  });

  for (const [name, listener] of Object.entries(listeners)) model.on(name, listener);
  return () => {
    for (const [name, listener] of Object.entries(listeners)) model.off(name, listener);
  };
}

export default { render };
