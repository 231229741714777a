"""Converters for the arrays and tables of NumPy, pandas, Polars and Arrow."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from toolrail._data.libraries import LibraryName
from toolrail._results.result_types import Converter


def _table(names: Sequence[Any], columns: Sequence[list[Any]]) -> Any:
    rows = list(zip(*columns, strict=True))
    if rows and len(set(names)) == len(names):
        return list(map(dict, map(zip, repeat(names), rows)))
    return {"columns": names, "rows": rows}


def _array(array: Any) -> Any:
    if array.ndim == 0:
        return array[()] if type(array[()]) is not type(array) else None  # a masked value is its own item
    # `tolist` would turn fine times into bare integers, and 0.1 as a float32 into 0.10000000149011612.
    if array.dtype.kind in "mMV":
        return list(array)
    if array.dtype.kind == "f" and array.dtype.itemsize < 8:
        array = array.astype(str).astype(float)
    return array.tolist()


def _scalar(scalar: Any) -> Any:
    match scalar.dtype.kind:
        case "f":
            return float(str(scalar))
        case "m" | "M" if scalar != scalar:
            return None
        case "M":
            return str(scalar)
        case "m":
            return scalar.astype("timedelta64[us]").item()
        case "V" if scalar.dtype.names:
            return {name: scalar[name] for name in scalar.dtype.names}
    return scalar.item()


def _cells(column: Any) -> list[Any]:
    """The values of a Series or an Index. pandas marks a missing value with NaN, so here it is null."""
    if hasattr(column, "levels"):
        return list(column)
    is_numpy_float = getattr(column.dtype, "char", "") in ("e", "f")
    cells = _array(column.to_numpy()) if is_numpy_float else column.tolist()
    missing = column.isna()
    if missing.any():
        return [None if absent else cell for cell, absent in zip(cells, missing.tolist(), strict=True)]
    return list(cells)


def _is_row_count(index: Any) -> bool:
    return index.name is None and index.dtype.kind == "i" and index.tolist() == list(range(len(index)))


def _series(series: Any) -> Any:
    if _is_row_count(series.index):
        return _cells(series)
    if series.index.is_unique:
        return dict(zip(_cells(series.index), _cells(series), strict=True))
    return list(zip(_cells(series.index), _cells(series), strict=True))


def _frame(frame: Any) -> Any:
    if not _is_row_count(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    return _table(frame.columns.tolist(), [_cells(column) for _, column in frame.items()])


def _polars_cells(series: Any) -> list[Any]:
    if str(series.dtype) == "Float32":  # as in `_array`
        series = series.cast(str).cast(float)
    return list(series.to_list())


def _arrow_cells(array: Any) -> list[Any]:
    if array.type == "float32":
        array = array.cast("string").cast("float64")
    return list(array.to_pylist())


CONVERTERS: dict[LibraryName, Converter] = {
    ("numpy", "ndarray"): _array,
    ("numpy", "generic"): _scalar,
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): _series,
    ("pandas", "Index"): _cells,
    ("pandas", "ExtensionArray"): _cells,
    ("pandas", "Timestamp"): lambda moment: moment.isoformat().replace("+00:00", "Z"),
    ("pandas", "Timedelta"): lambda span: span.to_pytimedelta(),
    ("pandas", "Period"): str,
    ("pandas", "Interval"): str,
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("polars", "DataFrame"): lambda frame: _table(
        frame.columns, list(map(_polars_cells, frame.get_columns()))
    ),
    ("polars", "Series"): _polars_cells,
    ("pyarrow", "_Tabular"): lambda table: _table(table.column_names, list(map(_arrow_cells, table.columns))),
    ("pyarrow", "Array"): _arrow_cells,
    ("pyarrow", "ChunkedArray"): _arrow_cells,
    ("pyarrow", "Scalar"): lambda scalar: scalar.as_py(),
}
