"""Record Paddle's answers to the text form's Paddle cases: `python -m tests.oracle.text_cases`, under Paddle 3."""

import json
from pathlib import Path

from tests.text import cases

ANSWERS = Path(__file__).parents[1] / "data/text/paddle_answers.json"


def answer(case):
    names = {}
    exec(cases.source(cases.PADDLE_START, case, cases.PADDLE_LOSS), names)
    names["loss"].backward()
    out = names["out"].numpy()
    gradients = {name: names[name].grad.numpy() for name in "xpv" if names[name].grad is not None}
    rounded = {name: each.astype("float64").round(7).tolist() for name, each in (gradients | {"out": out}).items()}
    return {"dtype": out.dtype.name, **rounded}


if __name__ == "__main__":
    lines = (f"{json.dumps(case)}: {json.dumps(answer(case), separators=(',', ':'))}" for case in cases.PADDLE)
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
