"""Infers the order of day, month and year in a column of dates."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.questions import make_question
from ethotag.host.logs.settings import format_setting_hint
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.timestamp_parser import YEAR_FIRST_DATE, check_date_order, detect_time_format
from ethotag.host.parsing import dates
from ethotag.host.parsing.dates import DateOrder


def _list_days(column: pa.Array) -> list[str]:
    """Return the distinct dates in `column`, in order of appearance."""
    hours = pc.replace_substring_regex(arrow_columns.to_binary(column), ":.*", ":00")
    return list(
        dict.fromkeys(dates.split_datetime(cell)[0] for cell in arrow_columns.factorize_text(hours)[1])
    )


def _parse_day_number(day: str, order: DateOrder) -> int | None:
    with suppress(EthotagError):
        return dates.parse_date(day, order).toordinal()
    return None


def infer_configurable_date_order(
    first_cell: str, columns: Callable[[], Iterable[pa.Array]]
) -> DateOrder | None:
    """Return the only order in which the dates are valid, or in which a change of date is one day."""
    first_day = dates.split_datetime(first_cell)[0]
    is_year_first = YEAR_FIRST_DATE.match(first_day)
    if not (is_year_first or dates.is_date_order_required(first_day)):
        return None
    orders: list[DateOrder] = ["ymd", "ydm"] if is_year_first else ["dmy", "mdy", "ymd"]
    days = {first_day: None}
    for column in chain([None], columns()):
        if column is not None:
            days |= dict.fromkeys(day for day in _list_days(column) if detect_time_format(day) == "dated")
        day_numbers = {order: [_parse_day_number(day, order) for day in days] for order in orders}
        orders = [order for order in orders if None not in day_numbers[order]] or orders
        consecutive_orders = [
            order
            for order in orders
            if any(earlier and later == earlier + 1 for earlier, later in pairwise(day_numbers[order]))
        ]
        if len(consecutive_orders or orders) == 1:
            return (consecutive_orders or orders)[0]
    if len({tuple(day_numbers[order]) for order in orders}) == 1:
        return orders[0]
    raise make_question(
        f"the date {first_day!r} is ambiguous: this exporter can write {' or '.join(orders)}",
        f"Give {format_setting_hint('date_order', ' or '.join(orders))}",
        ErrorCode.AMBIGUOUS_DATE_ORDER,
        date_order=orders[0],
    )


def infer_date_order(sample: Sequence[str], columns: Callable[[], Iterable[pa.Array]]) -> DateOrder | None:
    """Infer the date order from `sample` or, if that is ambiguous, from the whole column."""
    days = {dates.split_datetime(cell)[0] for cell in sample}
    if any(YEAR_FIRST_DATE.match(day) and not dates.is_date(day) for day in days):
        return "ydm"
    if not any(map(dates.is_date_order_required, days)):
        return None
    if order := dates.find_date_order(days):
        return order
    for column in columns():
        days.update(_list_days(column))
        if order := dates.find_date_order(days):
            return order
    for day in sorted(days):
        try:
            check_date_order(day, None)
        except EthotagError as error:
            raise make_question(error.cause, error.remedy, error.code, date_order="dmy") from None
    return None
