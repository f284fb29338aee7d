import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl

from ethotag.edge.errors import ErrorCode
from ethotag.host.annotations.registry import is_annotation, read_annotations
from ethotag.host.annotations.settings import AnnotationSettings
from tests.errors import expect_error

from .helpers import MAY_13_S, list_bouts


def test_workbook_typed_and_merged_cells_give_bouts(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sheet = workbook.create_sheet("May")
    sheet.append(["Animal", "Date", "Start", "End", "Behaviour"])
    sheet.append([1319, date(2024, 5, 13), time(10, 0, 5), timedelta(hours=10, minutes=2), "lie"])
    sheet.append([None, date(2024, 5, 13), "10:02", datetime(2024, 5, 13, 10, 3, 0, 500_000), "eat"])
    sheet.merge_cells("A2:A3")
    workbook.save(path)
    times_s = [MAY_13_S + 36_000 + time_s for time_s in (5, 120, 180.5)]
    expected = [(*times_s[:2], "lie", "1319"), (*times_s[1:], "eat", "1319")]
    assert is_annotation(path)
    assert list_bouts(read_annotations(path)) == expected

    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with expect_error(ErrorCode.AMBIGUOUS_INPUT, "'May'"):
        read_annotations(path)
    assert list_bouts(read_annotations(path, AnnotationSettings(sheet="may"))) == expected

    sheet["XFD1048576"] = "stray"
    workbook.save(path)
    with expect_error(ErrorCode.LIMIT_EXCEEDED, path.name):
        read_annotations(path)


def test_workbook_above_unzipped_limit_raises(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", bytes(65_000_000))
    with expect_error(ErrorCode.LIMIT_EXCEEDED, 64):
        read_annotations(path)
