"""Tunes PPO on CartPole with Optuna, and prunes the trials that fall behind: python optuna_study.py [TRIALS]"""

import sys

import optuna

import joyride


def objective(trial: optuna.Trial, steps: int = 30_000) -> float:
    def report(event: joyride.Event) -> None:
        if event.kind == "progress" and "score_last20" in event.metrics:
            trial.report(event.metrics["score_last20"], event.agent_steps)
            if trial.should_prune():
                raise optuna.TrialPruned  # the run saves, and the exception reaches Optuna

    settings = {
        "algo.lr": trial.suggest_float("lr", 1e-6, 1e-2, log=True),
        "algo.entropy_weight": trial.suggest_float("entropy_weight", 1e-4, 1e-1, log=True),
        "log.every_steps": steps // 10,
    }
    result = joyride.train("CartPole-v1", steps=steps, settings=settings, callback=report, actors=0, quiet=True)
    return float(joyride.evaluate(result.run_dir)["mean"])


def new_study() -> optuna.Study:
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_min_trials=2)
    return optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)


if __name__ == "__main__":
    study = new_study()
    study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 12)
    print(study.best_value, study.best_params)
