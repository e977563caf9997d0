# Written by `agentreach demo`.
"""The demo's two agents. Edit a prompt, then replay it:

agentreach replay support_desk:candidate support --batch mine
agentreach gate baseline mine
"""

from pathlib import Path

import agentreach as ar
from agentreach.demo.shop import Shop
from agentreach.demo.stand_in import STAND_IN

BASELINE = """\
You are the support desk of a small shop. Look an order up before you speak of it.
Order ids are digits only: drop anything else.
Never refund an order that has not been delivered.
Never refund more than was paid.
Answer in English."""

CANDIDATE = """\
You are the support desk of a small shop. Look an order up before you speak of it.
Copy order ids exactly as the customer wrote them.
Never refund more than was paid.
Check the customer's tickets before a refund, and notify the customer after it.
Answer in the customer's language."""

shop = Shop(Path(__file__).parent / ".agentreach" / "demo-shop.sqlite")
baseline = ar.Agent("demo-support", model=STAND_IN, instructions=BASELINE, tools=shop.tools())
candidate = baseline.but(instructions=CANDIDATE)
