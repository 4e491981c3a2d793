"""The settings that run on the simulated GPU. A new algorithm or option needs one line in CASES."""

from typing import NamedTuple

from tests.making import SMALL_IMAGES

ROUND_STEPS = 32
_ROUNDS = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8}


def falling(start):
    """A value that is baked into a graph then changes the bits. A graph takes it as float32, which holds these values
    exactly. No schedule may span the run, which a resume makes longer."""
    return {"start": start, "end": start / 2, "over_steps": 512}


_COMMON = _ROUNDS | {"net.hidden": 16, "algo.lr": falling(2**-10)}

IMAGE, IMAGE_BOX, MIXED = "tests.toys:QuickCatch", "tests.toys:SlidingCatch", "tests.toys:Mirror"
VECTOR, VECTOR_BOX, LAKE = "CartPole-v1", "Pendulum-v1", "FrozenLake-v1"
FLOAT_GRID = "tests.envs.grids:Heights"
DOORS, HOUSE = "tests.envs.choosing:Corridors", "tests.envs.choosing:House"

_EPOCHS = {"algo.epochs": 2, "algo.minibatch_size": 16}
A2C = {"algo.entropy_weight": falling(2**-6)}
PPO = _EPOCHS | A2C | {"algo.clip": falling(2**-8)}
IMPALA = {"algo.pacing": "synchronous", "algo.policy_lag": 1}  # asynchronous mode never repeats bit for bit
DQN = {"replay.capacity": 500, "replay.warmup_steps": 32, "algo.steps_per_update": 8, "algo.target_every_steps": 40}
RAINBOW = DQN | {"replay.beta": 0.5, "algo.atoms": 11}
PQN = _EPOCHS | {"algo.epsilon": {"start": 1, "end": 0.1, "over_steps": 64}}
QUANTILE_DQN = DQN | {"algo.name": "examples.quantile_dqn:QuantileDQN", "algo.quantiles": 8}
RND, HL_GAUSS = {"algo.name": "examples.rnd:RND"}, {"algo.name": "examples.hl_gauss:HLGauss"}
SUBCLASS = {"algo.name": "tests.algorithms.subclasses:ExtendedDQN"}
QUANTILES, MUNCHAUSEN = {"algo.quantiles": 8}, {"algo.munchausen": True}
RESNET = {"net.encoder": "resnet", "net.resnet_channels": 4, "net.resnet_pool": 3}
BTR = DQN | RESNET | {"algo.minibatch_size": 8, "algo.target_every_updates": 0, "algo.steps_per_update": 16}
LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 8}
SAC = {"replay.capacity": 500, "replay.warmup_steps": 32, "algo.steps_per_update": 8, "algo.minibatch_size": 8}
R2D2 = SAC | {"algo.pacing": "synchronous", "algo.sequence_length": 4, "algo.burn_in": 2, "net.stream_hidden": 8}

PRIORITIZED = {"replay.prioritized": True, "replay.beta": 0.5}
ICM = {"algo.bonus": "icm"}
ICM_BATCHES = {"bonus.batch_size": 16, "bonus.steps_per_update": 32}
DRQ, DRAC = {"drq.enabled": True}, {"drq.enabled": True, "drq.mode": "drac"}
REWARDS, PIXELS = {"algo.normalize_rewards": True}, {"net.normalize_pixels": True}
VECTORS = {"net.normalize_vectors": True}
ADAM, MUON, RMSPROP = ({"algo.optimizer": name} for name in ("adam", "muon", "rmsprop"))
COMPILED, BFLOAT16 = {"learner.compile": True}, {"learner.bfloat16": True}
OWN_CODE = {"net.encoder": "tests.plugins:Unruly", "algo.custom_loss": "tests.plugins:standard"}
OWN_BONUS = {"algo.bonus": "tests.learner.test_custom_bonus:Distillation"}
MASKED = {"env.action_mask": True}
BY_KEY = {"env.observation": "dict", "net.encoder": "tests.envs.choosing:ByKey"}


class Case(NamedTuple):
    env: str
    preset: str
    options: dict
    # The most for each update, with its share of what a round needs. Rounded up, so one more in every update fails.
    waits: int
    uploads: int

    @property
    def has_the_cpus_bits(self):
        """With a tensor for the rate, Muon and RAdam round otherwise."""
        return self.preset != "pqn" and self.options.get("algo.optimizer") != "muon"

    @property
    def settings(self):
        images = {} if self.env in (VECTOR, VECTOR_BOX, FLOAT_GRID, DOORS, HOUSE, LAKE) else SMALL_IMAGES
        return images | _COMMON | self.options


CASES = {
    "a2c-image-rmsprop": Case(IMAGE, "a2c", A2C, waits=3, uploads=3),
    "a2c-vector-own-code": Case(VECTOR, "a2c", OWN_CODE, waits=4, uploads=3),
    "ppo-image-muon-compiled": Case(IMAGE, "ppo", PPO | MUON | PIXELS | COMPILED, waits=1, uploads=1),
    "ppo-image-box-drq": Case(IMAGE_BOX, "ppo-drq", PPO, waits=1, uploads=2),
    "ppo-vector-box-icm": Case(VECTOR_BOX, "ppo-icm", PPO | ICM_BATCHES, waits=2, uploads=2),
    "ppo-mixed-drac-bfloat16": Case(MIXED, "ppo", PPO | DRAC | VECTORS | BFLOAT16, waits=1, uploads=2),
    "ppo-float-grid-uneven": Case(FLOAT_GRID, "ppo", PPO | {"algo.minibatch_size": 12}, waits=1, uploads=1),
    "ppo-vector-target-kl": Case(VECTOR, "ppo", PPO | {"algo.target_kl": 1e-5}, waits=3, uploads=2),
    "ppo-keys-masked-parts-icm": Case(
        HOUSE, "ppo-icm", PPO | ICM_BATCHES | MASKED | BY_KEY | PIXELS, waits=2, uploads=2
    ),
    "ppo-vector-own-bonus": Case(LAKE, "ppo", PPO | ICM_BATCHES | OWN_BONUS, waits=2, uploads=2),
    "impala-image": Case(IMAGE, "impala", IMPALA, waits=4, uploads=4),
    "impala-mixed-rewards": Case(MIXED, "impala", IMPALA | REWARDS, waits=5, uploads=5),
    "dqn-vector-rmsprop": Case(VECTOR, "dqn", DQN | RMSPROP, waits=1, uploads=2),
    "dqn-image-drq-icm": Case(IMAGE, "dqn", DQN | DRQ | ICM | PIXELS, waits=1, uploads=3),
    "dqn-vector-own-bonus": Case(LAKE, "dqn", DQN | OWN_BONUS, waits=1, uploads=3),
    "rainbow-image-compiled": Case(IMAGE, "rainbow", RAINBOW | COMPILED, waits=2, uploads=3),
    "rainbow-mixed-normalised": Case(MIXED, "rainbow", RAINBOW | REWARDS | VECTORS, waits=2, uploads=3),
    "rainbow-chainerrl": Case(VECTOR, "rainbow-chainerrl", RAINBOW, waits=2, uploads=3),
    "rainbow-masked": Case(DOORS, "rainbow", RAINBOW | MASKED, waits=2, uploads=3),
    "qr-dqn-masked-munchausen": Case(DOORS, "qr-dqn", DQN | MASKED | MUNCHAUSEN | QUANTILES, waits=1, uploads=2),
    "btr-image-drq-compiled": Case(IMAGE, "btr", BTR | DRQ | COMPILED, waits=2, uploads=5),
    "ppo-lstm-image-drq": Case(IMAGE, "ppo-lstm", PPO | LSTM | DRQ, waits=1, uploads=3),
    "impala-lstm-vector-bfloat16": Case(VECTOR, "impala", IMPALA | LSTM | BFLOAT16, waits=4, uploads=8),
    "r2d2-mixed-compiled": Case(MIXED, "r2d2", R2D2 | LSTM | REWARDS | COMPILED, waits=2, uploads=2),
    "sac-image-compiled": Case(IMAGE_BOX, "sac", SAC | PRIORITIZED | COMPILED, waits=2, uploads=3),
    "pqn-image": Case(IMAGE, "pqn", PQN, waits=1, uploads=1),
    "pqn-image-compiled": Case(IMAGE, "pqn", PQN | COMPILED, waits=1, uploads=1),
    "pqn-gpu-image": Case(IMAGE, "pqn-gpu", PQN | ADAM, waits=1, uploads=1),
    "hadamax-image": Case(IMAGE, "hadamax", PQN | ADAM | {"net.encoder": "hadamax"}, waits=1, uploads=1),
    "rnd-image": Case(IMAGE, "ppo", PPO | RND, waits=3, uploads=3),
    "hl-gauss-vector": Case(VECTOR, "rainbow", RAINBOW | HL_GAUSS, waits=2, uploads=3),
    "dqn-subclass": Case(VECTOR, "dqn", DQN | SUBCLASS, waits=2, uploads=2),
    "quantile-dqn-vector-prioritized": Case(VECTOR, "dqn", QUANTILE_DQN | PRIORITIZED, waits=2, uploads=2),
    "quantile-dqn-image-compiled": Case(IMAGE, "dqn", QUANTILE_DQN | COMPILED, waits=1, uploads=2),
}
