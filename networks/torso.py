"""The part of a network that the `net.*` settings describe: input scaling, an encoder, hidden layers, an LSTM."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.protocols import Observation, Tensors
from ..core.sections import NetConfig
from ..core.spaces import KEY_PREFIX, FramePart, Spaces
from .distributions import one_hot
from .encoders import ACTIVATIONS, Norm, Shape, build_encoder
from .initialization import linear_with_init, with_init
from .normalization import AllReduce, PixelScaling, RunningMeanStd, pixel_scaling, vector_scaling
from .observations import LSTM_OUTPUT, LSTM_STATE, channels_last, named_parts, shifted

Linear: TypeAlias = Callable[[int, int], nn.Module]
# Gives `encoder(scaling(images))` sooner, or None where it cannot.
ImageKernel: TypeAlias = Callable[[nn.Module, PixelScaling, Tensor], Tensor | None]


class LSTM(nn.LSTMCell):
    """Its weights are orthogonal and its biases 0 under any `net.init`, as in Baselines."""

    def reset_parameters(self) -> None:
        for weight, bias in ((self.weight_ih, self.bias_ih), (self.weight_hh, self.bias_hh)):
            nn.init.orthogonal_(weight)
            nn.init.zeros_(bias)

    def forward(self, inputs: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Takes inputs [B, T, size], whether each starts an episode [B, T], and the state [B, 2, width] before them.

        Returns the outputs [B, T, width] and the state after them, in float32, since rounding would add up over time.
        """
        hidden, cell = state.unbind(1)
        outputs = []
        with torch.autocast(inputs.device.type, enabled=False):
            for step, goes_on in zip(inputs.float().unbind(1), (~first[:, :, None]).float().unbind(1), strict=True):
                hidden, cell = super().forward(step, (hidden * goes_on, cell * goes_on))
                outputs.append(hidden)
        return torch.stack(outputs, 1), torch.stack([hidden, cell], 1)


class KeyedInputs(nn.Module):
    """Scales each part by itself, and joins its stack along its first axis."""

    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        self._parts = {part.name.removeprefix(KEY_PREFIX): part for part in spaces.keyed}
        self.shapes = {key: (spaces.stack * part.shape[0], *part.shape[1:]) for key, part in self._parts.items()}
        self.scalings = nn.ModuleList(_scaling(net, part, spaces.stack) for part in spaces.keyed)

    def forward(self, observation: Observation) -> Tensors:
        inputs = {}
        for (key, part), scaling in zip(self._parts.items(), self.scalings, strict=True):
            values = observation[part.name]
            if part.bounds:
                planes: Tensor = scaling(channels_last(values.flatten(1, 2)))
                inputs[key] = shifted(planes, observation["shift"]) if "shift" in observation else planes
            else:  # copied, since how the input is aligned in memory can change the last bit of a matrix product
                inputs[key] = scaling(values).flatten(1, 2).clone()
        return inputs

    def statistics(self) -> dict[str, RunningMeanStd]:
        """By the name of the part that each is of."""
        pairs = zip(self._parts.values(), self.scalings, strict=True)
        return {part.name: scaling for part, scaling in pairs if isinstance(scaling, RunningMeanStd)}


def _scaling(net: NetConfig, part: FramePart, stack: int) -> nn.Module:
    if not part.bounds:
        return vector_scaling(net, part.shape)
    dtype: Literal["uint8", "float32"] = "uint8" if part.dtype == "uint8" else "float32"
    return pixel_scaling(net, Spaces(part.shape, stack, action_count=0, grid_bounds=part.bounds, image_dtype=dtype))


class Torso(nn.Module):
    """Takes observations to features [B, `width`]. A network holds one, or extends one with its heads.

    The encoder takes the image, and a vector beside an image joins its features. `linear` makes the hidden layers, and
    `convolution_norm` a layer to follow each built-in convolution. With `feedback`, an LSTM also takes the previous
    action and reward. The names of the submodules are stored in models.
    """

    def __init__(
        self,
        net: NetConfig,
        spaces: Spaces,
        linear: Linear = linear_with_init,
        convolution_norm: Norm | None = None,
        feedback: bool = False,
    ) -> None:
        super().__init__()
        self.spaces = spaces
        self.has_custom_encoder = net.has_custom_encoder
        image = spaces.image_shape
        vector_size = spaces.stack * spaces.vector_size
        if spaces.keyed and not net.has_custom_encoder:
            raise InputError(
                "env.observation = 'dict' needs an encoder of your own, as net.encoder = 'my_file:Encoder'"
            )
        self.keyed_inputs = KeyedInputs(net, spaces) if spaces.keyed else None
        self.inputs = pixel_scaling(net, spaces)
        self.vector_inputs = vector_scaling(net, (spaces.vector_size,)) if vector_size else nn.Identity()
        shape = (spaces.stack * image[0], *image[1:]) if image else (vector_size,)
        self.encoder_shape: Shape = self.keyed_inputs.shapes if self.keyed_inputs else shape
        self.encoder, features = build_encoder(net, self.encoder_shape, convolution_norm)
        if not (net.has_custom_encoder or net.encoder == "hadamax"):  # those draw their own weights
            self.encoder.apply(with_init)  # type: ignore[arg-type]
        self.image_kernel: ImageKernel | None = None  # from `accelerate`
        features += vector_size if image else 0

        self.feature_size = features  # of what `encode` gives
        self._recorded_features: list[Tensor] | None = None
        self.hidden, width = hidden_layers(net, features, net.hidden, linear)
        self.value_hidden = None if net.shared else hidden_layers(net, features, net.hidden, linear)[0]
        self.lstms = nn.ModuleList()
        self._feedback = feedback
        if net.recurrent:
            inputs = width + (spaces.action_count + 1 if feedback else 0)
            width = net.recurrent_size
            self.lstms.extend(LSTM(inputs, width) for _ in range(1 if net.shared else 2))
        self.is_recurrent = net.recurrent is not None
        self._state_shape = (2 * len(self.lstms), width)
        self.action_stream, self.width = hidden_layers(net, width, net.stream_hidden, linear)
        self.value_stream, _ = hidden_layers(net, width, net.stream_hidden, linear)

    def forward(self, observation: Observation | Tensor) -> Any:
        if self.is_recurrent:
            return self.action_stream(self._lstm_outputs(observation)[0])
        return self.action_stream(self.hidden(self.encode(observation)))

    def towers(self, observation: Observation | Tensor) -> tuple[Tensor, Tensor]:
        """The features for an action head and for a value head, set apart by `net.shared` and `net.stream_hidden`."""
        features = self._lstm_outputs(observation) if self.is_recurrent else self._hidden_features(observation)
        return self.action_stream(features[0]), self.value_stream(features[-1])

    @contextlib.contextmanager
    def recording_features(self) -> Iterator[list[Tensor]]:
        """Within it, each pass through `towers` adds the encoder's output to the list."""
        self._recorded_features = []
        try:
            yield self._recorded_features
        finally:
            self._recorded_features = None

    def initial_state(self, batch_size: int) -> Tensors:
        """Empty without `net.recurrent`."""
        return {LSTM_STATE: torch.zeros(batch_size, *self._state_shape)} if self.is_recurrent else {}

    def unroll(self, observation: Observation) -> tuple[Observation, Tensors]:
        """Runs all up to the LSTM, on what `TimeStep.with_state` gives. Returns an observation with which the network
        goes on from there, and the state after the last step."""
        if not self.is_recurrent:
            return observation, {}
        if LSTM_STATE not in observation:
            raise InputError(
                "with net.recurrent the network needs a state. An algorithm gives it step.with_state(state), and a "
                "custom loss has to make do with batch.policy and batch.values"
            )
        features = self._hidden_features(observation)
        before = observation[LSTM_STATE]
        if self._feedback:
            features = [torch.cat([each, *self._action_and_reward(observation)], 1) for each in features]
        first = observation["first"].view(before.shape[0], -1)
        outputs = []
        after = []
        for lstm, inputs, state in zip(self.lstms, features, before.split(2, 1), strict=True):
            output, state = lstm(inputs.unflatten(0, first.shape), first, state)
            outputs.append(output.flatten(0, 1))
            after.append(state)
        return {**observation, LSTM_OUTPUT: torch.stack(outputs)}, {LSTM_STATE: torch.cat(after, 1)}

    @property
    def encoding_modules(self) -> list[nn.Module]:
        """Those that `encode` uses."""
        return [self.inputs, self.vector_inputs, self.encoder] + ([self.keyed_inputs] if self.keyed_inputs else [])

    def parts_of(self, observation: Observation | Tensor) -> Observation:
        return named_parts(observation, self.spaces) if isinstance(observation, Tensor) else observation

    def encode(self, observation: Observation | Tensor) -> Tensor:
        parts = self.parts_of(observation)
        if self.keyed_inputs is not None:
            return self.encoder(self.keyed_inputs(parts)).flatten(1)  # type: ignore[no-any-return]
        # Copied, since how the input is aligned in memory can change the last bit of a matrix product.
        vectors = [self.vector_inputs(parts["vector"]).flatten(1).clone()] if "vector" in parts else []
        if "image" not in parts:
            return self.encoder(vectors[0]).flatten(1)  # type: ignore[no-any-return]
        features = self.encode_images(parts["image"].flatten(1, 2), parts.get("shift")).flatten(1)
        return torch.cat([features, *vectors], 1) if vectors else features

    def encode_images(self, images: Tensor, shifts: Tensor | None) -> Tensor:
        """Takes unscaled images [B, C, H, W]. DrQ's shifts follow the scaling, which is for each pixel's own place."""
        if self.image_kernel and shifts is None:
            features = self.image_kernel(self.encoder, self.inputs, images)
            if features is not None:
                return features
        pixels = self.inputs(channels_last(images))
        return self.encoder(pixels if shifts is None else shifted(pixels, shifts))  # type: ignore[no-any-return]

    def _hidden_features(self, observation: Observation | Tensor) -> list[Tensor]:
        """Of one tower, or of two without `net.shared`."""
        features = self.encode(observation)
        if self._recorded_features is not None:
            self._recorded_features.append(features)
        return [self.hidden(features)] + ([] if self.value_hidden is None else [self.value_hidden(features)])

    def _lstm_outputs(self, observation: Observation | Tensor) -> list[Tensor]:
        parts = self.parts_of(observation)
        return list((parts if LSTM_OUTPUT in parts else self.unroll(parts)[0])[LSTM_OUTPUT])

    def _action_and_reward(self, observation: Observation) -> tuple[Tensor, Tensor]:
        if "previous_reward" not in observation:
            raise InputError("this policy reads the reward of each step, so it needs the argument reward")
        action = observation["previous_action"]
        if not self.spaces.continuous:
            action = one_hot(action, self.spaces)
        return action.float(), observation["previous_reward"][:, None]


def torsos_of(network: nn.Module) -> list[Torso]:
    return [module for module in network.modules() if isinstance(module, Torso)]


def update_input_statistics(network: nn.Module, frames: Tensor, all_reduce: AllReduce | None = None) -> None:
    """Shows frames [N, *frame_shape] to the running statistics of each torso in the network."""
    for torso in torsos_of(network):
        joined = {"image": torso.inputs, "vector": torso.vector_inputs}
        scalings = torso.keyed_inputs.statistics() if torso.keyed_inputs else joined
        for part, scaling in scalings.items():
            if isinstance(scaling, RunningMeanStd):
                scaling.update(named_parts(frames[:, None], torso.spaces)[part][:, 0], all_reduce)


def modules_outside_custom_encoders(network: nn.Module) -> dict[str, nn.Module]:
    """By name. A user's encoder is left as the user made it."""
    torsos = [torso for torso in torsos_of(network) if torso.has_custom_encoder]
    custom = {module for torso in torsos for module in torso.encoder.modules()}
    return {name: module for name, module in network.named_modules() if module not in custom}


def hidden_layers(net: NetConfig, features: int, widths: Sequence[int], linear: Linear) -> tuple[nn.Sequential, int]:
    """The layers, and the number of features that they give."""
    layers: list[nn.Module] = []
    for width in widths:
        norm = [nn.LayerNorm(width)] if net.layer_norm else []
        layers += [linear(features, width), *norm, ACTIVATIONS[net.activation]()]
        features = width
    return nn.Sequential(*layers), features
