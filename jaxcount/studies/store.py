"""Where a study keeps its finished blocks: in memory, or as Parquet files."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from ..files.atomic import replacing
from .block import Tables

_NAME = re.compile(r"(\d+)-(\d+)\.parquet")
_STALE_SECONDS = 3600


class Store(ABC):
    """Blocks are found by their scenario's name in the store, and their range of replicates."""

    @abstractmethod
    def ranges(self, scenario: str) -> list[range]: ...

    @abstractmethod
    def write(self, scenario: str, replicates: range, tables: Tables) -> None: ...

    @abstractmethod
    def _read(self, scenario: str, replicates: range, kind: str, columns: Sequence[str] | None) -> pa.Table: ...

    def _cover(self, scenario: str, wanted: range) -> Iterator[tuple[range, range]]:
        """Blocks, and the part of each to use. Runs that were cut up differently can overlap."""
        reached = wanted.start
        for block in sorted(self.ranges(scenario), key=lambda block: (block.start, -block.stop)):
            if part := range(max(block.start, reached), min(block.stop, wanted.stop)):
                reached = part.stop
                yield block, part

    def missing(self, scenario: str, wanted: range) -> list[range]:
        parts = [part for _, part in self._cover(scenario, wanted)]
        ends = zip([wanted.start, *(p.stop for p in parts)], [*(p.start for p in parts), wanted.stop], strict=True)
        return [range(start, stop) for start, stop in ends if start < stop]

    def windows(
        self, scenario: str, wanted: range, kind: str, columns: Sequence[str] | None = None, size: int = 8192
    ) -> Iterator[pa.Table]:
        """One table for a bounded run of replicates at a time. The runs do not depend on how blocks were cut."""
        held: list[pa.Table] = []
        window = 0
        for block, part in self._cover(scenario, wanted):
            table = self._read(scenario, block, kind, columns and ["replicate", *columns])
            for number in range(part.start // size, (part.stop - 1) // size + 1):
                if held and number != window:
                    yield pa.concat_tables(held)
                    held = []
                low, high, window = max(part.start, number * size), min(part.stop, (number + 1) * size), number
                inside = (pc.field("replicate") >= low) & (pc.field("replicate") < high)
                held.append(table if range(low, high) == block else table.filter(inside))
        if held:
            yield pa.concat_tables(held)


class Memory(Store):
    def __init__(self) -> None:
        self._blocks: dict[str, dict[range, Tables]] = {}

    def ranges(self, scenario: str) -> list[range]:
        return list(self._blocks.get(scenario, ()))

    def write(self, scenario: str, replicates: range, tables: Tables) -> None:
        self._blocks.setdefault(scenario, {})[replicates] = tables

    def _read(self, scenario: str, replicates: range, kind: str, columns: Sequence[str] | None) -> pa.Table:
        table = self._blocks[scenario][replicates][kind]
        return table.select(columns) if columns else table


class Folder(Store):
    """A block is one file, so that it is there whole or not at all. Each of its tables is a row group."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _file(self, scenario: str, replicates: range) -> Path:
        return self.path / scenario / f"{replicates.start:010d}-{replicates.stop:010d}.parquet"

    def ranges(self, scenario: str) -> list[range]:
        found = (_NAME.fullmatch(file.name) for file in (self.path / scenario).glob("*.parquet"))
        return [range(int(match[1]), int(match[2])) for match in found if match]

    def write(self, scenario: str, replicates: range, tables: Tables) -> None:
        kinds = [table.append_column("table", pa.repeat(kind, len(table))) for kind, table in tables.items()]
        whole = pa.concat_tables(kinds, promote_options="default")
        layout = {"jaxcount": json.dumps({kind: table.column_names for kind, table in tables.items()})}
        texts = [
            field.name for field in whole.schema if not (pa.types.is_primitive(field.type) or field.name == "limits")
        ]
        (self.path / scenario).mkdir(exist_ok=True)
        options = {"use_dictionary": texts, "compression": "zstd", "write_page_checksum": True}
        with (
            replacing(self._file(scenario, replicates)) as partial,
            pq.ParquetWriter(partial, whole.schema.with_metadata(layout), **options) as writer,
        ):
            for table in kinds:
                writer.write_table(whole[: len(table)], row_group_size=max(len(table), 1))
                whole = whole[len(table) :]

    def _read(self, scenario: str, replicates: range, kind: str, columns: Sequence[str] | None) -> pa.Table:
        path = self._file(scenario, replicates)
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                layout = json.loads(file.metadata.metadata[b"jaxcount"])
                return file.read_row_group(list(layout).index(kind), columns or layout[kind], use_threads=False)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InputError(f"{path} is damaged ({error}). Run the study again, and it will be redone.") from None

    def mend(self, scenario: str) -> None:
        """Set aside the blocks that were damaged after they were written, and clear what a killed run left."""
        for replicates in self.ranges(scenario):
            path = self._file(scenario, replicates)
            try:
                with pq.ParquetFile(pa.BufferReader(path.read_bytes()), page_checksum_verification=True) as file:
                    file.read(use_threads=False)
            except PermissionError, FileNotFoundError:
                raise
            except OSError, pa.ArrowException:
                path.replace(path.with_name(f".{path.name}.damaged"))
        for partial in (self.path / scenario).glob(".*.part"):
            # A young one may belong to another job that is writing now.
            try:
                if time.time() - partial.stat().st_mtime > _STALE_SECONDS:
                    partial.unlink()
            except FileNotFoundError:
                continue
