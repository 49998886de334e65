"""Workbooks, --rows, and edits to a batch's sheet."""

import csv
import io
import json
import os
import struct
import subprocess
import zipfile
from contextlib import contextmanager
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from batch_support import RECEIPTS, BatchTest, parse_csv, parse_lines
from support import make_command

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SHEET_PATH = "xl/worksheets/sheet1.xml"
NAMES = ["scans/a.png", "scans/b #ä.png"]
ITEMS = [{"name": "Tea", "price": "3.50"}, {"name": "Jam", "price": "4.20"}]
RESULTS = [
    {
        "value": {"shop": "Café", "date": "09.03.2024", "total": "7.70", "items": ITEMS},
        "typed": {"/date": "2024-03-09", "/total": 7.7, "/items/0/price": 3.5, "/items/1/price": 4.2},
        "confidence": {"/shop": 0.99, "/date": 0.95, "/total": 0.5, "/items/1/price": 0.75},
        "needs_review": "low confidence",
        "review_below": 0.9,
    },
    {
        "value": {"shop": "=1+1", "date": "2024-12-25", "total": "1.234,56", "items": []},
        "typed": {"/date": "2024-12-25", "/total": 1234.56},
        "confidence": {"/shop": 1},
        "needs_review": "",
        "review_below": 0.9,
    },
]


class DateSerial(int):
    pass


def read_workbook(path):
    """Returns the rows of a workbook that qwren-vl wrote, and the row index and name of each highlighted cell."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: ElementTree.fromstring(archive.read(name)) for name in archive.namelist()}
    styles = list(parts["xl/styles.xml"].find("{*}cellXfs"))
    header, rows, highlights = {}, [], set()
    for element in parts[SHEET_PATH].find("{*}sheetData"):
        row = dict.fromkeys(header.values())
        for cell in element:
            column, style = cell.get("r").rstrip("0123456789"), styles[int(cell.get("s"))]
            value = "".join(cell.itertext()) or None
            if value and cell.get("t") != "inlineStr":
                value_type = bool if cell.get("t") == "b" else float if style.get("numFmtId") == "0" else DateSerial
                value = value_type(float(value))
            row[header.setdefault(column, value)] = value
            if style.get("fillId") != "0":
                highlights.add((len(rows) - 1, header[column]))
        rows.append(row)
    return rows[1:], highlights


def save_workbook(path, rows, other_sheet="", extra_cell="", date_offset=0, drawing="", title_rows=()):
    """Saves as Excel does: compressed, with shared strings, 17 digits and a built-in date format."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    strings, sheet = [], ""
    for number, values in enumerate([*title_rows, header, *([row.get(name) for name in header] for row in rows)], 1):
        cells = ""
        for column, value in enumerate(values):
            start = f'<c r="{chr(ord("A") + column)}{number}"'
            if isinstance(value, str):
                cells += f'{start} t="s"><v>{len(strings)}</v></c>'
                strings.append(f"<si><t>{escape(value)}</t></si>")
            elif isinstance(value, DateSerial):
                cells += f'{start} s="1"><v>{value - date_offset}</v></c>'
            elif value is not None:
                cells += f"{start}><v>{value:.17g}</v></c>"
        sheet += f'<row r="{number}">{cells}{extra_cell if number == 2 else ""}</row>'
    targets = {"worksheet": "/xl/worksheets/sheet2.xml", "styles": "styles.xml", "sharedStrings": "sharedStrings.xml"}
    relationships = [f'<Relationship Id="{k}" Type="{RELATIONSHIPS}/{k}" Target="{v}"/>' for k, v in targets.items()]
    parts = {
        "workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONSHIPS}">'
        f'<workbookPr date1904="{int(date_offset > 0)}"/>'
        f'<sheets>{other_sheet}<sheet name="Results" r:id="worksheet"/></sheets></workbook>',
        "_rels/workbook.xml.rels": f"<Relationships>{''.join(relationships)}</Relationships>",
        "styles.xml": '<styleSheet><fills><fill/><fill><patternFill patternType="solid"/></fill></fills>'
        '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf fillId="1"/></cellXfs></styleSheet>',
        "sharedStrings.xml": f"<sst>{''.join(strings)}</sst>",
        "drawings/drawing1.xml": f"<wsDr>{drawing}</wsDr>",
        "worksheets/sheet2.xml": f"<worksheet><sheetData>{sheet}</sheetData></worksheet>",
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(f"xl/{name}", f'<?xml version="1.0"?>\n{text}')


class SheetTest(BatchTest):
    output = "r.csv"

    def create_results(self, results=RESULTS, *flags):
        """Runs a batch whose schema has the fields of `results`, and then replaces its answers with those."""
        for index, name in enumerate(NAMES[: len(results)]):
            self.copy_receipt(2 * index, name)
        properties = {key: {"const": 1} for key in results[0]["value"]}
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        self.schema_path = self.write_file("s.json", json.dumps(schema).encode())
        self.path, self.lines_path = self.temp_directory / self.output, self.temp_directory / f"{self.output}.jsonl"
        self.rerun()
        lines = sorted(parse_lines(self.lines_path.read_text()), key=lambda line: line["file"])
        lines = [{key: line[key] for key in ("file", "settings", "source")} for line in lines]
        self.write_lines([{**line, **result} for line, result in zip(lines, results)], *flags)

    def write_lines(self, lines, *flags):
        self.lines_path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        self.path.unlink()
        self.rerun(*flags)

    def rerun(self, *flags, status=0):
        return self.run_batch("--schema", self.schema_path, *flags, output=self.output, status=status)

    @contextmanager
    def pause_rerun(self):
        """The body runs while a rerun waits to read a new item from a FIFO."""
        fifo_path = self.temp_directory / "next.png"
        os.mkfifo(fifo_path)
        self.write_file("list.txt", "\n".join([*NAMES, fifo_path.name]).encode())
        command = make_command(
            *self.make_arguments("--schema", self.schema_path, source="list.txt", output=self.output)
        )
        with subprocess.Popen(command, cwd=self.temp_directory, stderr=subprocess.PIPE) as process:
            with fifo_path.open("wb") as fifo:
                yield
                fifo.write(RECEIPTS[4].read_bytes())
            log = process.stderr.read().decode()
        self.assertEqual(process.returncode, 0, log)
        self.assertIn("the edited version is r.edited-1", log)

    def get_edits(self):
        return [line.get("edits") for line in parse_lines(self.lines_path.read_text())]

    def assert_no_backup(self):
        self.assertEqual(list(self.temp_directory.glob("*edited*")), [])

    def assert_backed_up(self, reason):
        saved = self.path.read_bytes()
        backup_path = self.path.with_name(f"r.edited-1{self.path.suffix}")
        self.assertRegex(self.rerun(), f"{reason}.*the edited version is {backup_path.name}")
        self.assertEqual(backup_path.read_bytes(), saved)
        backup_path.unlink()

    def assert_rejected(self, message, *flags):
        before = [self.path.read_bytes(), self.lines_path.read_bytes()]
        self.assertIn(message, self.rerun(*flags, status=2))
        self.assertEqual([self.path.read_bytes(), self.lines_path.read_bytes()], before)


class Workbook(SheetTest):
    output = "r.xlsx"

    def test_cells_are_typed_and_doubtful_cells_are_highlighted(self):
        self.create_results()
        rows, highlights = read_workbook(self.path)
        expected = {"file": NAMES[1], "shop": "=1+1", "date": "2024-12-25", "date_value": 45651, "total": "1.234,56"}
        expected.update(total_value=1234.56, items="[]", confidence=1, least_sure="/shop")
        self.assertEqual(list(rows[1].items()), [*expected.items(), ("error", None), ("needs_review", None)])
        self.assertIsInstance(rows[1]["date_value"], DateSerial)
        self.assertEqual(highlights, {(0, "total"), (0, "total_value"), (0, "items")})

    def test_header_is_frozen_and_filtered_and_files_are_linked(self):
        self.create_results()
        with zipfile.ZipFile(self.path) as archive:
            sheet = ElementTree.fromstring(archive.read(SHEET_PATH))
            links = ElementTree.fromstring(archive.read("xl/worksheets/_rels/sheet1.xml.rels"))
        self.assertEqual(sheet.find(".//{*}pane").get("state"), "frozen")
        self.assertEqual(sheet.find("{*}autoFilter").get("ref"), "A1:K3")
        targets = {link.get("Id"): link.get("Target") for link in links}
        actual = {link.get("ref"): targets[link.get(f"{{{RELATIONSHIPS}}}id")] for link in sheet.find("{*}hyperlinks")}
        uris = [(self.temp_directory / name).resolve().as_uri() for name in NAMES]
        self.assertEqual(actual, {"A2": uris[0], "A3": uris[1]})

    def test_values_that_excel_cannot_hold_are_escaped_or_truncated(self):
        value = {"a": " \x01\r_x0041_<&\uffff", "b": "😀" * 20000, "c": 10**15 + 1, "d": True, "e": "1899-01-01"}
        value.update({f"k{index}": index for index in range(30)})
        self.create_results([{"value": value, "typed": {"/e": "1899-01-01"}}])
        ((row,), _), before = read_workbook(self.path), self.path.read_bytes()
        expected = [" _x0001__x000D__x005F_x0041_<&_xFFFF_", "😀" * 16383, "1000000000000001", True, "1899-01-01", 29]
        self.assertEqual([row[name] for name in ("a", "b", "c", "d", "e_value", "k29")], expected)
        self.assertIn("truncated", row["error"])
        self.rerun()
        self.assertEqual((self.path.read_bytes(), self.get_edits()), (before, [None]))

    def test_saving_without_changes_records_no_edit(self):
        self.create_results()
        before, (rows, _) = self.path.read_bytes(), read_workbook(self.path)
        for date_offset in (0, 1462):
            save_workbook(self.path, rows[::-1], date_offset=date_offset)
            self.rerun()
            self.assertEqual(self.path.read_bytes(), before)
        self.assert_no_backup()

    def test_edits_survive_sorting_renaming_and_deleting_the_sheet(self):
        self.create_results()
        rows, _ = read_workbook(self.path)
        rows[0].update(total="9,99 €", needs_review=None, paid=DateSerial(45400))
        rows[1].update(total_value=12.5, note="a & b", empty=None)
        save_workbook(self.path, rows[::-1])
        (self.temp_directory / NAMES[0]).rename(self.temp_directory / "scans/c.png")
        self.copy_receipt(4, "scans/d.png")
        self.rerun()
        self.rerun()
        self.assertIn("empty", read_workbook(self.path)[0][0])
        self.path.unlink()
        self.rerun()
        rows, highlights = read_workbook(self.path)
        actual = [[row[name] for name in ("file", "total", "total_value", "paid", "note")] for row in rows[:2]]
        expected = [["scans/c.png", "9,99 €", 9.99, 45400, None], [NAMES[1], "1.234,56", 12.5, None, "a & b"]]
        self.assertEqual((actual, rows[0]["needs_review"], len(rows)), (expected, None, 3))
        self.assertIsInstance(rows[0]["paid"], DateSerial)
        self.assertNotIn((0, "total"), highlights)
        self.assert_no_backup()

    def test_content_that_cannot_be_carried_over_is_backed_up(self):
        self.create_results()
        rows, _ = read_workbook(self.path)
        for reason, options in {
            "other sheets": {"other_sheet": '<sheet name="Summary" r:id="other"/>'},
            "formulas": {"extra_cell": '<c r="B2" t="str"><f>A2</f><v>formulas</v></c>'},
            "cell formatting": {"extra_cell": '<c r="Z2" s="2"/>'},
            "charts or images": {"drawing": "<twoCellAnchor/>"},
            "no header": {"extra_cell": '<c r="Z2"><v>1</v></c>'},
        }.items():
            with self.subTest(reason):
                rows[0]["shop"] = reason
                save_workbook(self.path, rows, **options)
                self.assert_backed_up(reason)
                self.assertEqual(read_workbook(self.path)[0][0]["shop"], reason)

    def test_header_is_found_below_a_title_in_any_letter_case(self):
        self.create_results()
        rows, _ = read_workbook(self.path)
        rows[0]["shop"] = "Deli"
        saved_rows = [{f"{name.title()} ": value for name, value in row.items()} for row in rows]
        save_workbook(self.path, saved_rows, title_rows=[["Receipts"], ["File", "r.xlsx"], []])
        self.assert_backed_up(r"\(rows above the header\)")
        self.assertEqual(read_workbook(self.path)[0], rows)

    def test_save_during_a_run_is_merged(self):
        self.create_results()
        rows, _ = read_workbook(self.path)
        with self.pause_rerun():
            save_workbook(self.path, [{**rows[0], "shop": "Deli"}, rows[1]])
        self.assertEqual(self.get_edits(), [[{"value/shop": "Deli"}], None, None])
        self.assertEqual([row["shop"] for row in read_workbook(self.path)[0]], ["Deli", "=1+1", 1])

    def test_unreadable_workbook_is_rejected(self):
        self.create_results()
        original, (rows, _) = self.path.read_bytes(), read_workbook(self.path)
        oversized = bytearray(original)
        struct.pack_into("<I", oversized, original.rindex(SHEET_PATH.encode()) - 22, 4_000_000_000)
        for message, data in {
            "not a ZIP archive": original[:-30],
            "CRC-32": original.replace(b"7.70", b"7.71"),
            "expands to 4.00 GB": oversized,
        }.items():
            self.path.write_bytes(data)
            self.assert_rejected(message)
        save_workbook(self.path, rows, extra_cell='<c r="B2" t="s"><v>999</v></c>')
        self.assert_rejected("shared string 999")

    def test_workbook_is_not_written_to_a_fifo(self):
        self.copy_receipt(0, NAMES[0])
        os.mkfifo(self.temp_directory / "r.xlsx")
        self.assertIn("must be a regular file", self.run_batch(output="r.xlsx", status=2))


class CsvSheet(SheetTest):
    def read_rows(self):
        return parse_csv(self.path.read_bytes())

    def save_rows(self, rows, delimiter=",", encoding="utf-8"):
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        self.path.write_bytes(text.getvalue().encode(encoding))

    def test_undeclared_keys_share_a_column(self):
        self.create_results([{"value": {"a": "1"}}, {"value": {"a": "2", "b": [3], "c": "x"}}])
        self.assertEqual([row["other_fields"] for row in self.read_rows()], ["", '{"b": [3], "c": "x"}'])

    def test_page_and_duplicate_columns_do_not_collide_with_fields(self):
        value = {"page": "p", "a": "1", "a_value": "x"}
        self.create_results([{"value": value}])
        self.assertEqual(list(self.read_rows()[0])[:4], ["file", "page", "a", "a_value"])
        (line,) = parse_lines(self.lines_path.read_text())
        self.write_lines([{**line, "page": 1, "typed": {"/a": 1}}, {**line, "page": 2, "duplicate_of": "z.png"}])
        *rows, whole_file_row = self.read_rows()  # Rows of pages do not answer for the whole file.
        self.assertEqual(whole_file_row["page"], "")
        names = ["page", "value.page", "a", "typed.a_value", "a_value", "duplicate_of"]
        expected = [["1", "p", "1", "1", "x", ""], ["2", "", "", "", "", "z.png"]]
        self.assertEqual([[row[name] for name in names] for row in rows], expected)
        rows[1]["a"] = "5"
        self.save_rows([whole_file_row, *rows[::-1]])
        self.rerun()
        self.assertEqual(self.get_edits(), [None, [{"value/a": "5"}], None])

    def test_reformatted_numbers_and_dates_are_not_edits(self):
        self.create_results()
        before = self.path.read_bytes()
        for delimiter, dates, mark in [(";", ["09.03.24", "25.12.24"], ","), (",", ["3/9/2024", "12/25/2024"], ".")]:
            rows = self.read_rows()
            for row, date, total in zip(rows, dates, ["7.7", "1234.56"]):
                row.update(date=date, date_value=date, total=total.replace(".", mark))
                row.update(total_value=row["total"], confidence=row["confidence"].replace(".", mark))
            self.save_rows(rows[::-1], delimiter)
            self.rerun()
            self.assertEqual(self.path.read_bytes(), before)
        self.assert_no_backup()

    def test_serial_numbers_and_month_names_are_edits_only_if_the_date_differs(self):
        self.create_results()
        for text in ("45651", "25 Dec 2024", "25-Dec-24", "December 25, 2024"):
            with self.subTest(text):
                rows = self.read_rows()
                rows[1].update(date=text, date_value=text)
                self.save_rows(rows)
                self.rerun()
                self.assertEqual(self.get_edits(), [None, None])
        rows = self.read_rows()
        rows[1].update(date="26 Dec 2024")
        self.save_rows(rows)
        self.rerun()
        self.assertEqual(self.read_rows()[1]["date"], "26 Dec 2024")
        self.assert_no_backup()

    def assert_edits(self, cases):
        """Each case is a field's text, its typed value, the text that is saved, and whether that is an edit."""
        value = {f"k{index}": case[0] for index, case in enumerate(cases)}
        self.create_results([{"value": value, "typed": {f"/{key}": case[1] for key, case in zip(value, cases)}}])
        (row,) = self.read_rows()
        self.save_rows([{**row, **{key: case[2] for key, case in zip(value, cases)}}])
        self.rerun()
        expected = {f"value/{key}": case[2] for key, case in zip(value, cases) if case[3]}
        self.assertEqual(self.get_edits(), [[expected] if expected else None])
        self.assert_no_backup()
        (row,) = self.read_rows()
        return [row[f"{key}_value"] for key in value]

    def test_retyping_an_ambiguous_value_resolves_it(self):
        cases = [
            ("09.03.2024", None, "2024-03-09", True),
            ("09/03/2024", None, "2024-09-03", True),
            ("09.03.2024", None, "9 Mar 2024", True),
            ("09.03.2024", "2024-03-09", "3 Sep 2024", True),
            ("25-12-24", None, "25 Dec 2024", True),
            ("1.234", None, "1234.00", True),
            ("1.234", None, "CHF 12.50", True),
        ]
        expected = ["2024-03-09", "2024-09-03", "2024-03-09", "2024-09-03", "2024-12-25", "1234", "12.5"]
        self.assertEqual(self.assert_edits(cases), expected)

    def test_spellings_that_no_program_produces_are_edits(self):
        cases = [
            ("25.12.2024", "2024-12-25", "2024-12-25", True),
            ("2024-12-25", "2024-12-25", "paid 25 Dec 2024", True),
            ("2024-12-25", "2024-12-25", "25 Dec 2024 14:30", True),
            ("7", None, "007", True),
        ]
        self.assert_edits(cases)

    def test_reformatted_printed_dates_are_not_edits(self):
        cases = [
            ("09.03.2024", "2024-03-09", "9 Mar 2024", False),
            ("09.03.2024", None, "45360", False),
            ("09.03.2024", None, "09.03.24", False),
            ("09-03-2024", None, "9/3/2024", False),
            ("25/12/2024", None, "Wednesday, December 25, 2024", False),
            ("9 March 2024", None, "09-Mar-24", False),
            ("March 9, 2024", None, "45360", False),
            ("2024-03-09", None, "2024-03-09 00:00:00", False),
        ]
        self.assert_edits(cases)

    def test_month_name_is_not_trusted_if_other_dates_were_reformatted(self):
        self.create_results([{"value": {"a": "09/03/2024", "b": "25/12/2024"}}])
        (row,) = self.read_rows()
        self.save_rows([{**row, "a": "09-Mar-24", "b": "25-Dec-24"}])
        self.assert_backed_up("edited or only reformatted")
        self.assertEqual(self.read_rows(), [row])

    def test_retyped_date_is_read_in_the_order_of_the_other_dates(self):
        self.create_results([{"value": {"a": "09.03.2024", "b": "2024-12-25"}, "typed": {"/a": None}}])
        (row,) = self.read_rows()
        self.save_rows([{**row, "a": "9/3/2024", "b": "12/25/2024"}])  # as Excel saves a typed 2024-09-03
        self.rerun()
        self.assertEqual(self.read_rows(), [{**row, "a": "2024-09-03", "a_value": "2024-09-03"}])

    def test_headers_match_in_any_letter_case_and_with_padding(self):
        self.create_results()
        rows = self.read_rows()
        rows[0].update(shop="Deli", note="paid")
        rows[1].update(note="")
        self.save_rows(
            [{f" {name} " if name == "note" else f" {name.upper()}\xa0": row[name] for name in row} for row in rows]
        )
        self.rerun()
        self.assertEqual(self.read_rows(), rows)
        self.save_rows([{"Total": "1", **row} for row in rows])
        self.rerun()
        self.assertEqual(self.read_rows(), [{**row, "Total": "1"} for row in rows])
        self.assert_no_backup()
        self.save_rows([{"file": NAMES[0], "Shop": "a", "SHOP": "b"}])
        self.assert_rejected('"Shop" and "SHOP" both match the column shop')

    def test_spaces_for_underscores_and_after_separators_are_ignored(self):
        self.create_results([{"value": {"a_b": "1", "c": "2"}}])
        self.path.write_text(f'file, A B, "c", error\n{NAMES[0]}, x, "2, 3", \n')
        self.rerun()
        self.assertEqual(self.get_edits(), [[{"value/a_b": "x", "value/c": "2, 3"}]])
        self.assert_no_backup()

    def test_separator_line_and_title_rows_are_skipped(self):
        self.create_results()
        rows = self.read_rows()
        for prefix in ("sep=;\r\n", '\ufeff"sep=;"\n', "Receipts, March\r\n\r\n", "sep=;\nFile;r.csv;;\n"):
            with self.subTest(prefix):
                rows[0]["shop"] += "x"
                self.save_rows(rows, ";")
                self.path.write_bytes(prefix.encode() + self.path.read_bytes())
                if prefix.strip('\ufeff"\r\n') == "sep=;":
                    self.rerun()
                else:
                    self.assert_backed_up("rows above the header")
                self.assertEqual(self.read_rows(), rows)
                self.assert_no_backup()

    def test_edits_are_kept_until_they_are_reverted(self):
        self.create_results()
        original_rows, rows = self.read_rows(), self.read_rows()
        rows[0].update(total="9,99", date_value="03.09.2024", note='paid; "cash"\nthanks')
        self.save_rows(rows[::-1], ";")
        self.copy_receipt(4, "scans/d.png")
        self.assertIn("keeping 3 edited cell(s)", self.rerun())
        self.rerun()
        self.assertEqual(self.read_rows()[0], {**rows[0], "total_value": "9.99", "date_value": "2024-09-03"})
        self.assert_no_backup()
        self.save_rows([{**row, "total_value": "9.99"} for row in original_rows[:1]])
        self.assertRegex(self.rerun(), r"lacks 2 row(.|\n)*lacks the column\(s\) note")
        self.assertEqual(self.get_edits(), [[{"added/note": rows[0]["note"]}], None, None])

    def test_ambiguous_changes_are_backed_up(self):
        self.create_results([{"value": {"id": "007", "long": "12345678901234567", "date": "2024-03-09", "a": "ż"}}])
        (row,) = self.read_rows()
        for change in [{"id": "7"}, {"long": "1.23457E+16"}, {"date": "09/03/2024"}, {"a": "?"}]:
            with self.subTest(change):
                self.save_rows([{**row, **change}])
                self.assert_backed_up("edited or only reformatted")
                self.assertEqual(self.read_rows(), [row])

    def test_added_rows_formulas_and_legacy_encodings_are_backed_up(self):
        self.create_results()
        rows = self.read_rows()
        self.save_rows([*rows, {"file": "Sum", "total": "1"}])
        self.assert_backed_up('no single result, such as "Sum"')
        self.save_rows([{**rows[0], "shop": "x"}, {**rows[0], "shop": "y"}, rows[1]])
        self.assert_backed_up("2 row")
        self.assertEqual(self.read_rows(), rows)
        self.save_rows([{**rows[0], "note": "5 €"}, rows[1]], encoding="cp1252")
        self.assert_backed_up("encoding")
        self.assertEqual(self.get_edits(), [[{"added/note": "5 €"}], None])
        self.save_rows([{**rows[0], "note": "=E2*2"}, rows[1]])
        self.assert_backed_up("formulas")
        self.assertEqual(self.read_rows()[0]["note"], "'=E2*2")

    def test_truncated_row_is_not_an_edit(self):
        self.create_results()
        for title in (b"", b"Receipts\r\n"):
            self.save_rows(self.read_rows())
            self.path.write_bytes(title + self.path.read_bytes().partition(b",2024-12-25")[0])
            self.assert_backed_up("truncated")
            self.assertEqual(self.get_edits(), [None, None])

    def test_save_during_a_run_is_merged(self):
        self.create_results()
        rows = self.read_rows()
        with self.pause_rerun():
            self.save_rows([{**rows[0], "note": "paid"}, rows[1]], ";")
        self.assertEqual(self.get_edits(), [[{"added/note": "paid"}], None, None])
        self.assertEqual([row["note"] for row in self.read_rows()], ["paid", "", ""])

    def test_sheet_of_other_results_is_rejected(self):
        self.create_results()
        self.save_rows([{"file": "other.png"}])
        self.assert_rejected("none of its rows")

    def test_edit_stays_with_its_row_when_names_are_equal(self):
        self.create_results()
        self.copy_receipt(4, NAMES[0])
        self.rerun()
        rows = self.read_rows()
        rows[0]["shop"], rows[2]["shop"] = "old", "new"
        self.save_rows(rows[::-1])
        self.rerun()
        self.assertEqual(self.get_edits(), [[{"value/shop": "old"}], None, [{"value/shop": "new"}]])

    def test_edit_of_failed_row_moves_to_its_retry(self):
        self.create_results()
        self.copy_receipt(4, "scans/d.png")
        self.rerun("-n", 1, status=3)
        rows = self.read_rows()
        rows[2]["shop"] = "typed in"
        self.save_rows(rows)
        self.rerun()
        expected = self.read_rows()
        self.assertEqual([(row["shop"], row["total"], row["error"]) for row in expected[2:]], [("typed in", "1", "")])
        self.save_rows(rows)  # as from a window that was open during the retry
        self.assert_backed_up("no single result")
        self.assertEqual(self.read_rows(), expected)

    def test_edited_failed_row_stays_if_its_file_is_replaced(self):
        self.create_results()
        self.write_file("scans/d.png", b"corrupt")
        self.rerun(status=3)
        rows = self.read_rows()
        rows[2]["shop"] = "typed in"
        self.save_rows(rows)
        self.copy_receipt(4, "scans/d.png")
        for _ in range(2):
            self.rerun()
            actual = [(row["shop"], row["file_state"]) for row in self.read_rows()[2:]]
            self.assertEqual(actual, [("typed in", "replaced"), ("1", "")])

    def test_rows_flag_gives_a_row_for_each_element(self):
        self.create_results(RESULTS, "--rows", "items")
        rows = self.read_rows()
        actual = [[row[name] for name in ("file", "item", "total", "items.name", "items.price_value")] for row in rows]
        expected = [[NAMES[0], "1", "7.70", "Tea", "3.5"], [NAMES[0], "2", "7.70", "Jam", "4.2"]]
        self.assertEqual(actual, [*expected, [NAMES[1], "", "1.234,56", "", ""]])
        rows[1]["items.price"] = "4.80"
        self.save_rows(rows[::-1])
        self.assert_rejected("was made with --rows items")
        self.rerun("--rows", "items")
        self.assertEqual([row["items.price_value"] for row in self.read_rows()], ["3.5", "4.8", ""])
        self.assert_rejected("--rows lines: the schema has no such", "--rows", "lines")
        self.assertIn("--rows needs --schema", self.run_batch("--rows", "items", status=2))
