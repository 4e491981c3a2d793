"""What a run says at its end: its result, its model, and the next command."""

import shlex

from .run import Run


def closing_lines(run: Run) -> str:
    status, folder = run.status(), run.folder
    score = "no episode finished" if status.score_last20 is None else f"{status.score_last20:,.2f} in the last episodes"
    best = "" if status.best_eval_score is None else f", {status.best_eval_score:,.2f} in the best evaluation"
    model = folder.best_model if folder.best_model.exists() else folder.final_model
    command = "eval" if run.is_trained else "resume"
    return (
        f"result: {score}{best}, after {status.agent_steps:,} steps\n"
        f"model:  {folder.name / model.name}\n"
        f"next:   joyride {command} {shlex.quote(str(folder.name))}"
    )
