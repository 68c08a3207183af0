"""Running statistics of a PyTorch model's activations."""

import contextlib
import functools
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from typing_extensions import Self, Unpack

from warpfold._blocking import Client, RunningState
from warpfold._errors import NotFoundError
from warpfold._foreign import is_a
from warpfold._spec import Op, ReductionOptions, checked

# A running state has fixed axes, so a tensor whose channels are kept is fed as a view of this rank.
_RANK = 8


class Activations:
    """Feeds each layer's activations to a running state, until `close`. None of them is kept."""

    def __init__(
        self,
        client: Client,
        model: Any,
        op: Op | Sequence[Op],
        *,
        layers: type | tuple[type, ...] | Iterable[str] | None = None,
        inputs: bool = False,
        channel_axis: int | None = None,
        name: str | None = None,
        persist: bool = False,
        **options: Unpack[ReductionOptions],
    ) -> None:
        """Adds a forward hook to each layer.

        Args:
            layers: Their types, or their names in the model. By default all that have no children.
            inputs: Whether to watch a layer's first input, and not its first output.
            channel_axis: An axis to keep, such as -1. By default all are reduced.
            name: The states are called "NAME/LAYER", and stay on the server after `close`.
            persist: Keeps them on the server's disk too. It needs a name.
        """
        if not isinstance(client, Client):
            raise TypeError("a hook cannot await, so Activations needs the blocking client")
        if persist and name is None:
            raise TypeError("persist needs a name, since close drops states that have none")
        given = checked(options, ReductionOptions)
        axes = None if channel_axis is None else list(range(_RANK - 1))
        self._open = functools.partial(client.running, op=op, axes=axes, persist=persist, **given)
        self._channel_axis = channel_axis
        self._temporary = name is None
        self._prefix = f"activations-{uuid.uuid4().hex}" if name is None else name
        self._states: dict[str, RunningState] = {}
        self._channels: dict[str, int | None] = {}  # Of each layer whose state has been fed.
        self._hooks = [
            self._watch(layer, module, inputs=inputs)
            for layer, module in _chosen(model, layers).items()
        ]

    def read(self, *, as_torch: bool = False) -> dict[str, Any]:
        """The results so far for each layer that has had values, in the order of their first."""
        results = {}
        for layer in self._channels:
            with _naming(layer):
                results[layer] = self._states[layer].read(as_torch=as_torch)
        return results

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        if not self._temporary:
            return
        self._channels.clear()
        while self._states:
            with contextlib.suppress(NotFoundError):
                self._states.popitem()[1].drop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _watch(self, layer: str, module: Any, *, inputs: bool) -> Any:
        if inputs:
            # Before the layer runs, since it may overwrite its input.
            return module.register_forward_pre_hook(
                lambda _, args, kwargs: self._feed(layer, (args, kwargs)), with_kwargs=True
            )
        return module.register_forward_hook(lambda _, __, output: self._feed(layer, output))

    def _feed(self, layer: str, values: Any) -> None:
        x = _first_tensor(values)
        if x is None:
            return
        with _naming(layer):
            for piece in _pieces(x, self._channel_axis):
                self._feed_piece(layer, piece)

    def _feed_piece(self, layer: str, x: Any) -> None:
        channels = None if self._channel_axis is None else x.shape[-1]
        if (earlier := self._channels.get(layer, channels)) != channels:
            raise ValueError(
                f"it had {earlier} channels and now has {channels}; "
                "leave it out of layers, or watch it without channel_axis"
            )
        if layer not in self._states:
            self._states[layer] = self._open(name=f"{self._prefix}/{layer}")
        self._states[layer].feed(x)
        self._channels[layer] = channels


@contextlib.contextmanager
def _naming(layer: str) -> Iterator[None]:
    """Puts the layer's name in the message of any error, which keeps its type."""
    try:
        yield
    except Exception as error:
        error.args = (f"layer {layer!r}: {error}",)
        raise


def _pieces(x: Any, channel_axis: int | None) -> list[Any]:
    """Views of its values, none empty. With a channel axis, they have that last, of _RANK axes."""
    pieces = [item[None] for item in x.unbind()] if x.is_nested else [x]
    pieces = [piece for piece in pieces if piece.numel() > 0]
    if channel_axis is None:
        return pieces
    if x.ndim == 0 or not pieces:
        return []
    if not -x.ndim <= channel_axis < x.ndim:
        raise ValueError(f"channel_axis is {channel_axis}, but its tensor has rank {x.ndim}")
    if x.is_nested and channel_axis % x.ndim == 0:
        raise ValueError("channel_axis cannot be the first axis of a nested tensor")
    return [piece.movedim(channel_axis, -1)[(None,) * _RANK].flatten(0, -_RANK) for piece in pieces]


def _chosen(model: Any, layers: Any) -> dict[str, Any]:
    modules = dict(model.named_modules())
    if layers is None:
        return {name: one for name, one in modules.items() if next(one.children(), None) is None}
    wanted = [layers] if isinstance(layers, type | str) else list(layers)
    types = tuple(one for one in wanted if isinstance(one, type))
    if unknown := [one for one in wanted if one not in types and one not in modules]:
        raise ValueError(f"the model has no layer called {unknown[0]!r}")
    chosen = {
        name: one for name, one in modules.items() if name in wanted or isinstance(one, types)
    }
    if not chosen:
        raise ValueError(f"the model has no layer that matches {layers!r}")
    return chosen


def _first_tensor(value: Any) -> Any:
    """Layers give tensors, and tuples and dicts of them."""
    if is_a(value, "torch", "Tensor"):
        return value
    if not isinstance(value, Mapping | tuple | list):
        return None
    found = map(_first_tensor, value.values() if isinstance(value, Mapping) else value)
    return next((tensor for tensor in found if tensor is not None), None)
