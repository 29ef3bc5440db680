"""Launches that wait to be submitted together, with one upload of all their arguments."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

_ARGUMENT_BYTES = 4 << 20  # of a batch: 16,384 launches or more, unless their arguments are many
_WINDOW = 64 << 10  # the bytes of arguments that one kernel can see
_MOST_BIND_GROUPS = 1 << 14
_MOST_GROUPS = 65535  # along an axis


class Pipeline(NamedTuple):
    native: Any
    writes: tuple[bool, ...]  # for each buffer


class Batch:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._alignment = device.limits["min-uniform-buffer-offset-alignment"]
        self._uniform = device.create_buffer(
            size=_ARGUMENT_BYTES + _WINDOW, usage="UNIFORM|COPY_DST"
        )
        self._layout = cache(self._new_layout)
        self._bind_group = lru_cache(_MOST_BIND_GROUPS)(self._new_bind_group)
        self._arguments = bytearray()
        self._launches: list[tuple[Any, Any, int, int]] = []
        self.buffers: set[Any] = set()  # that the launches use

    def __len__(self) -> int:
        return len(self._launches)

    def pipeline(self, source: str, writes: tuple[bool, ...]) -> Pipeline:
        layout = self._device.create_pipeline_layout(bind_group_layouts=[self._layout(writes)])
        stage = {"module": self._device.create_shader_module(code=source), "entry_point": "main"}
        return Pipeline(self._device.create_compute_pipeline(layout=layout, compute=stage), writes)

    def add(self, pipeline: Pipeline, buffers: list[Any], arguments: bytes, groups: int) -> None:
        if len(self._arguments) >= _ARGUMENT_BYTES:
            self.submit()
        bound = self._bind_group(pipeline.writes, *buffers)
        self._launches.append((pipeline.native, bound, len(self._arguments), groups))
        self._arguments += arguments + bytes(-len(arguments) % self._alignment)
        self.buffers.update(buffers)

    def submit(self) -> None:
        launches, arguments = self._launches, self._arguments
        self._launches, self._arguments, self.buffers = [], bytearray(), set()
        encoder = self._device.create_command_encoder()
        if launches:
            # The queue orders this after earlier batches, which have read the same bytes.
            self._device.queue.write_buffer(self._uniform, 0, arguments)
            commands = encoder.begin_compute_pass()
            for pipeline, bind_group, offset, groups in launches:
                rows = -(-groups // _MOST_GROUPS)
                commands.set_pipeline(pipeline)
                commands.set_bind_group(0, bind_group, (offset,))
                commands.dispatch_workgroups(-(-groups // rows), rows)
            commands.end()
        self._device.queue.submit([encoder.finish()])

    def _new_layout(self, writes: tuple[bool, ...]) -> Any:
        kinds: list[Any] = [{"type": "uniform", "has_dynamic_offset": True}]
        kinds += [{"type": "storage" if flag else "read-only-storage"} for flag in writes]
        entries = [
            {"binding": binding, "visibility": "COMPUTE", "buffer": kind}
            for binding, kind in enumerate(kinds)
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def _new_bind_group(self, writes: tuple[bool, ...], *buffers: Any) -> Any:
        resources = [{"buffer": self._uniform, "size": _WINDOW}, *buffers]
        entries = [{"binding": k, "resource": resource} for k, resource in enumerate(resources)]
        return self._device.create_bind_group(layout=self._layout(writes), entries=entries)
