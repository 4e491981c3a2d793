"""What Stable-Baselines3, CleanRL and RLlib call Joyride's settings. docs/reference.md has the same table."""

from typing import NamedTuple


class Counterpart(NamedTuple):
    key: str
    names: tuple[str, ...]
    note: str = ""  # where the value does not carry over as it is


_LINEAR = "{start = 1, end = 0.05, over_steps = 100000}"
COUNTERPARTS = (
    Counterpart("steps", ("total_timesteps", "n_timesteps")),
    Counterpart("env.count", ("n_envs", "num_envs")),
    Counterpart("env.count", ("num_envs_per_env_runner",), "It counts the environments of all actors."),
    Counterpart("env.stack", ("frame_stack", "n_stack")),
    Counterpart("env.kwargs", ("env_kwargs", "env_config")),
    Counterpart("net.hidden", ("net_arch", "features_dim", "fcnet_hiddens")),
    Counterpart("net.activation", ("activation_fn", "fcnet_activation")),
    Counterpart("net.init", ("ortho_init",), "It is orthogonal by default."),
    Counterpart("net.encoder", ("features_extractor_class",)),
    Counterpart("net.encoder_kwargs", ("features_extractor_kwargs",)),
    Counterpart("net.std_start", ("log_std_init",), "It is the std, not its logarithm."),
    Counterpart("net.scale_pixels", ("normalize_images",)),
    Counterpart("net.normalize_vectors", ("norm_obs",)),
    Counterpart("algo.normalize_rewards", ("norm_reward",)),
    Counterpart("algo.lr", ("learning_rate",)),
    Counterpart("algo.lr", ("anneal_lr",), "It takes a schedule, as in {start = 2.5e-4, end = 0}."),
    Counterpart("algo.optimizer", ("optimizer_class", "use_rms_prop")),
    Counterpart("algo.optimizer_eps", ("rms_prop_eps",)),
    Counterpart("algo.rollout_steps", ("num_steps", "rollout_fragment_length")),
    Counterpart("algo.rollout_steps", ("n_steps",), "The steps in DQN's returns are algo.n_step."),
    Counterpart(
        "algo.rollout_steps",
        ("train_batch_size", "train_batch_size_per_learner"),
        "PPO's whole batch is env.count × algo.rollout_steps. DQN's is algo.minibatch_size.",
    ),
    Counterpart("algo.gae_lambda", ("lambda_",)),
    Counterpart("algo.max_grad_norm", ("grad_clip",), "It always clips the norm of all gradients together."),
    Counterpart("algo.minibatch_size", ("batch_size",)),
    Counterpart("algo.minibatch_size", ("num_minibatches",), "It is env.count × algo.rollout_steps / their number."),
    Counterpart("algo.epochs", ("n_epochs", "update_epochs", "num_epochs")),
    Counterpart("algo.clip", ("clip_range", "clip_coef", "clip_param")),
    Counterpart("algo.clip_value", ("clip_range_vf", "clip_vloss"), "It is on or off, and its range is algo.clip."),
    Counterpart("algo.entropy_weight", ("ent_coef", "entropy_coeff")),
    Counterpart(
        "algo.value_weight",
        ("vf_coef", "vf_loss_coeff"),
        "Halve CleanRL's value, since its PPO halves the squared error.",
    ),
    Counterpart("algo.normalize_advantages", ("normalize_advantage", "norm_adv")),
    Counterpart(
        "algo.epsilon",
        ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction", "start_e", "end_e"),
        f"It takes a schedule, as in {_LINEAR}.",
    ),
    Counterpart(
        "algo.steps_per_update",
        ("train_freq", "train_frequency", "gradient_steps"),
        "It is train_freq × n_envs / gradient_steps.",
    ),
    Counterpart(
        "algo.target_every_steps", ("target_update_interval", "target_network_frequency", "target_network_update_freq")
    ),
    Counterpart("algo.target_tau", ("tau",)),
    Counterpart("algo.double", ("double_q",)),
    Counterpart("algo.atoms", ("n_atoms", "num_atoms")),
    Counterpart("algo.value_min", ("v_min",)),
    Counterpart("algo.value_max", ("v_max",)),
    Counterpart("replay.capacity", ("buffer_size",)),
    Counterpart("replay.warmup_steps", ("learning_starts", "num_steps_sampled_before_learning_starts")),
    Counterpart("learner.deterministic", ("torch_deterministic",)),
    Counterpart("eval.every_steps", ("eval_freq",), "It counts the steps of all environments."),
    Counterpart("eval.every_steps", ("evaluation_interval",), "It counts steps, not iterations."),
    Counterpart("eval.episodes", ("n_eval_episodes", "evaluation_duration")),
    Counterpart("log.every_steps", ("log_interval",), "It counts steps."),
    Counterpart("log.wandb_project", ("track", "wandb_project_name")),
    Counterpart("checkpoint.every_steps", ("save_freq",), "It counts the steps of all environments."),
    Counterpart("layout.device", ("cuda", "num_gpus_per_learner"), "It is auto, cpu or cuda."),
    Counterpart("layout.actors", ("num_env_runners",), "They share out env.count, so their number changes no result."),
    Counterpart("layout.evaluators", ("evaluation_num_env_runners",)),
    Counterpart("layout.learners", ("num_learners",), "It counts the driver's, and they share one batch."),
)


def counterpart(name: str) -> Counterpart | None:
    return next((each for each in COUNTERPARTS if name.replace("-", "_") in each.names), None)
