# Reads an attached CSV file and returns a chart. The server's Python needs pandas and matplotlib.
#
#   handoff run "How did revenue develop in each region?" \
#     --blueprint examples/chart/team.yaml --attach examples/chart/sales.csv --out .
name: chart_team
task: Chart the attached table, and say what it shows.
root_node: team
nodes:
  - id: team
    type: sequential
    description: Turns a table into a chart and a short reading of it.
    children: [analyst, illustrator]

  - id: analyst
    type: llm
    instruction: >-
      Look at the attached table with describe_table. Then say which one chart answers the request:
      the file, the kind of chart, and the columns for x, y and the series.
    python_tools:
      - name: describe_table
        description: Gives a CSV file's columns, its number of rows and its first rows.
        dependencies: [pandas]
        code: |
          import json

          import pandas


          def describe_table(file: str) -> dict:
              """
              Args:
                  file: The name of an attached CSV file.
              """
              table = pandas.read_csv(file, sep=None, engine="python", encoding="utf-8-sig")
              return {
                  "rows": len(table),
                  "columns": {name: str(kind) for name, kind in table.dtypes.items()},
                  "first_rows": json.loads(table.head().to_json(orient="records")),
              }

  - id: illustrator
    type: llm
    instruction: >-
      Draw the chart that the analyst chose with draw_chart. Then say in two sentences what it shows,
      using only the figures that the tool returns, and name the saved file.
    python_tools:
      - name: draw_chart
        description: Sums one column of a CSV file by another, draws it as chart.png and returns the figures.
        dependencies: [pandas, matplotlib]
        code: |
          import json
          from typing import Literal, Optional

          import pandas


          def draw_chart(
              file: str, x: str, y: str, title: str, series: Optional[str] = None, kind: Literal["line", "bar"] = "line"
          ) -> dict:
              """
              Args:
                  file: The name of an attached CSV file.
                  x: The column for the horizontal axis.
                  y: The column of numbers to sum.
                  title: The chart's heading.
                  series: A column whose values each get a line or a colour.
                  kind: Lines for a trend, bars for a comparison.
              """
              table = pandas.read_csv(file, sep=None, engine="python", encoding="utf-8-sig")
              table[y] = pandas.to_numeric(table[y])
              sums = table.pivot_table(index=x, columns=series, values=y, aggfunc="sum", sort=False)
              axes = sums.plot(kind=kind, title=title, ylabel=y, ylim=(min(0, sums.min().min()), None), figsize=(8, 4.5))
              axes.figure.savefig("chart.png", dpi=120, bbox_inches="tight")
              return {"totals": json.loads(sums.sum().to_json()), "points": json.loads(sums.to_json())}
