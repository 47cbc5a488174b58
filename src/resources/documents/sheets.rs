//! Reads a workbook as one section a row, each value beside its column's header.

use std::{collections::BTreeMap, io::Cursor};

use calamine::{Data, DataType, Dimensions, ExcelDateTime, Reader, SheetType, SheetVisible, Sheets};

use super::{Document, Section, table};
use crate::base::{one_line, shorten};

/// What people type where a number is missing.
const NO_NUMBER: [&str; 9] = ["-", "–", "—", "?", "n/a", "#n/a", "tbd", "none", "无"];

type Workbook<'a> = Sheets<Cursor<&'a [u8]>>;

/// By row and then column, from 0. Only cells with a value are in it.
type Grid = BTreeMap<u32, BTreeMap<u32, Cell>>;

#[derive(Clone)]
struct Cell {
    text: String,
    /// A number that could not be a year, and so is hardly a header.
    is_amount: bool,
}

/// `None` if it is no workbook.
pub fn read(content: &[u8]) -> Option<Result<Document, String>> {
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(content)).ok()?;
    let mut document = Document::default();
    let mut faults = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec().into_iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        let heading = if sheet.visible == SheetVisible::Visible {
            sheet.name.clone()
        } else {
            format!("{} (hidden)", sheet.name)
        };
        match cells(&mut workbook, &sheet.name) {
            Ok(grid) => document.sections.extend(sections(grid, &merges(&mut workbook, &sheet.name), &heading)),
            Err(error) => faults.push(format!("the sheet {} could not be read: {error}", sheet.name)),
        }
    }
    document.warning = (!faults.is_empty()).then(|| faults.join("; "));
    Some(match document.warning {
        Some(fault) if document.sections.is_empty() => Err(fault),
        _ => Ok(document),
    })
}

fn cells(workbook: &mut Workbook, sheet: &str) -> Result<Grid, calamine::Error> {
    let mut grid = Grid::new();
    let values = workbook.worksheet_range(sheet)?;
    let styles = workbook.worksheet_style(sheet).ok();
    let (top, left) = values.start().unwrap_or_default();
    for (row, column, value) in values.used_cells() {
        let (row, column) = (top + row as u32, left + column as u32);
        let format = styles.as_ref().and_then(|styles| styles.get((row, column))?.number_format.as_ref());
        let cell = cell(value, format.map_or("", |format| &format.format_code));
        if !cell.text.is_empty() {
            grid.entry(row).or_default().insert(column, cell);
        }
    }
    // Libraries cannot calculate, so they save a formula with no result, or every formula with 0.
    let formulas = workbook.worksheet_formula(sheet).unwrap_or_default();
    let (top, left) = formulas.start().unwrap_or_default();
    let formulas = formulas.used_cells().map(|(row, column, text)| ((top + row as u32, left + column as u32), text));
    let all_are_zero = formulas.clone().all(|(at, _)| values.get_value(at).and_then(Data::as_f64) == Some(0.0));
    for ((row, column), formula) in formulas {
        let remark = match values.get_value((row, column)) {
            None | Some(Data::Empty) => "no result was saved",
            _ if all_are_zero => "saved as 0, perhaps without being calculated",
            _ => continue,
        };
        let cell = Cell { text: format!("={formula} ({remark})"), is_amount: true };
        grid.entry(row).or_default().insert(column, cell);
    }
    Ok(grid)
}

fn merges(workbook: &mut Workbook, sheet: &str) -> Vec<Dimensions> {
    match workbook {
        Sheets::Xlsx(workbook) => workbook.merge_cells_by_sheet_name(sheet).unwrap_or_default(),
        Sheets::Xls(workbook) => workbook.merge_cells_by_sheet_name(sheet).unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn cell(value: &Data, format: &str) -> Cell {
    let number = match value {
        Data::Int(number) => *number as f64,
        Data::Float(number) => *number,
        Data::DateTime(time) => return Cell { text: date(time), is_amount: false },
        other => return Cell { text: one_line(&other.to_string()), is_amount: false },
    };
    // Every other piece between quotes is literal text.
    let is_percentage = format.split('"').step_by(2).any(|piece| piece.replace("\\%", "").contains('%'));
    let text = if is_percentage {
        format!("{}%", rounded(number * 100.0))
    } else if !format.is_empty() && format.bytes().all(|digit| digit == b'0') && number.fract() == 0.0 {
        // Postcodes and the like keep their leading zeros this way.
        format!("{number:0width$}", width = format.len().min(30))
    } else {
        rounded(number).to_string()
    };
    Cell { text, is_amount: number.fract() != 0.0 || !(1900.0..=2100.0).contains(&number) }
}

/// To the 15 digits that spreadsheets show, so that 0.1 + 0.2 reads as 0.3.
fn rounded(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn date(time: &ExcelDateTime) -> String {
    // A time of day has no day part.
    if time.is_duration() || time.as_f64() < 1.0 {
        let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
        let sign = if time.as_f64() < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match time.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}

fn sections(mut grid: Grid, merges: &[Dimensions], heading: &str) -> Vec<Section> {
    // A cell that is merged downwards holds for each of its rows.
    for Dimensions { start: (top, column), end: (bottom, _) } in
        merges.iter().filter(|merge| merge.start.0 < merge.end.0)
    {
        if let Some(cell) = grid.get(top).and_then(|row| row.get(column)).cloned() {
            for (_, row) in grid.range_mut(top + 1..=*bottom) {
                row.entry(*column).or_insert_with(|| cell.clone());
            }
        }
    }
    let rows: Vec<Row> = grid.iter().map(|(number, cells)| Row { number: *number, cells }).collect();
    let mut starts: Vec<usize> = (0..rows.len()).filter(|at| *at == 0 || begins_a_table(&rows, *at)).collect();
    starts.push(rows.len());
    let mut sections = Vec::new();
    for bounds in starts.windows(2) {
        let rows = &rows[bounds[0]..bounds[1]];
        let header_at = header_at(rows, merges);
        let headers = header_at.map(|at| headers(&rows[..=at], merges)).unwrap_or_default();
        for (at, row) in rows.iter().enumerate() {
            let is_body = header_at.is_some_and(|header_at| at > header_at);
            let cell = |(column, cell): (&u32, &Cell)| match headers.get(column).filter(|_| is_body) {
                Some(header) => format!("{header}: {}", cell.text),
                None => format!("{}: {}", column_letters(*column), cell.text),
            };
            let text = row.cells.iter().map(cell).collect::<Vec<_>>().join("\n");
            sections.push(Section { heading: heading.to_owned(), page: None, row: Some(row.number + 1), text });
        }
    }
    sections
}

struct Row<'a> {
    number: u32,
    cells: &'a BTreeMap<u32, Cell>,
}

impl Row<'_> {
    fn has_amounts(&self) -> bool {
        self.cells.values().any(|cell| cell.is_amount)
    }
}

/// A sheet may hold several tables. A later one follows a blank row, and has a header, perhaps under a title, and then
/// numbers.
fn begins_a_table(rows: &[Row], at: usize) -> bool {
    let block = rows[at..].iter().zip(rows[at].number..).take_while(|(row, number)| row.number == *number);
    let Some(below) = block.take(4).position(|(row, _)| row.has_amounts()).filter(|below| *below > 0) else {
        return false;
    };
    let (header, first) = (&rows[at + below - 1], &rows[at + below]);
    // A row of the body may lack its numbers too.
    let is_a_value = |(column, cell): (&u32, &Cell)| {
        NO_NUMBER.contains(&cell.text.to_lowercase().as_str())
            || first.cells.get(column).is_some_and(|under| under.text == cell.text)
    };
    rows[at - 1].number + 1 < rows[at].number && header.cells.len() > 1 && !header.cells.iter().any(is_a_value)
}

fn header_at(rows: &[Row], merges: &[Dimensions]) -> Option<usize> {
    let left = rows.iter().filter_map(|row| row.cells.keys().next()).min()?;
    let width = |row: &Row| row.cells.keys().next_back().map_or(0, |last| (last - left) as usize + 1);
    let at = table::header_at(&rows.iter().map(|row| (row.cells.len(), width(row))).collect::<Vec<_>>());
    (!rows[at].has_amounts()).then(|| at + usize::from(has_two_levels(&rows[at..], merges)))
}

/// Whether the second of `rows` belongs to the header too, with a name for each column of a cell that spans several.
fn has_two_levels(rows: &[Row], merges: &[Dimensions]) -> bool {
    let [upper, lower, body, ..] = rows else { return false };
    let merges = || merges.iter().filter(|merge| merge.start.0 == upper.number);
    let splits_a_cell = merges()
        .filter(|merge| merge.start.1 < merge.end.1)
        .any(|merge| lower.cells.range(merge.start.1..=merge.end.1).count() > 1);
    // In a table of nothing but text, the first row of the body would look the same.
    let is_no_body = body.has_amounts() || merges().any(|merge| merge.end.0 == lower.number);
    splits_a_cell && is_no_body && lower.number == upper.number + 1 && !lower.has_amounts()
}

/// By column. `rows` end with the header. A cell that is merged sideways heads each of its columns, and one that does so
/// just above the header, as a quarter does above "units" and "revenue", becomes part of theirs.
fn headers(rows: &[Row], merges: &[Dimensions]) -> BTreeMap<u32, String> {
    let Some((header, above)) = rows.split_last() else { return BTreeMap::new() };
    let mut headers: BTreeMap<u32, String> = header.cells.iter().map(|(at, cell)| (*at, cell.text.clone())).collect();
    let groups = above.last().filter(|row| row.number + 1 == header.number);
    for Dimensions { start: (top, left), end: (bottom, right) } in
        merges.iter().filter(|merge| merge.start.1 < merge.end.1)
    {
        if (top..=bottom).contains(&&header.number) {
            let Some(cell) = header.cells.get(left) else { continue };
            headers.extend((*left..=*right).map(|column| (column, cell.text.clone())));
        } else if let Some(group) = groups.filter(|row| row.number == *bottom).and_then(|row| row.cells.get(left)) {
            let is_title = headers.keys().all(|column| (left..=right).contains(&column));
            for (_, header) in headers.range_mut(left..=right).filter(|_| !is_title) {
                *header = format!("{} {header}", group.text);
            }
        }
    }
    // A column that is not split may be named in the upper row alone.
    for (column, cell) in groups.filter(|row| row.cells.len() > 1).into_iter().flat_map(|row| row.cells) {
        headers.entry(*column).or_insert_with(|| cell.text.clone());
    }
    headers.into_iter().map(|(column, header)| (column, shorten(&header, table::MAX_LABEL_CHARS))).collect()
}

fn column_letters(column: u32) -> String {
    let last = char::from(b'A' + (column % 26) as u8);
    if column < 26 { last.to_string() } else { format!("{}{last}", column_letters(column / 26 - 1)) }
}
