"""What a run says at its end: its result, its model, and the next command."""

import shlex

from .run import Run


def closing_lines(run: Run) -> str:
    status, folder = run.status(), run.folder
    score = "no training score" if status.score_last20 is None else f"{status.score_last20:,.2f} in the last episodes"
    settings, fresh_score = run.config.eval, run.evaluations.fresh_score
    has_best = folder.best_model.exists() and (settings.every_steps or settings.best_by == "training")
    model = folder.best_model if has_best else folder.final_model
    if settings.every_steps and fresh_score is not None:
        score += f", {fresh_score:,.2f} for the best model on fresh episodes"
    command = "eval" if run.is_trained else "resume"
    return (
        f"result: {score}, after {status.agent_steps:,} steps\n"
        f"model:  {folder.name / model.name}\n"
        f"next:   joyride {command} {shlex.quote(str(folder.name))}"
    )
