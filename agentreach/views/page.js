const PRINTED_WIDTH = 680;
const charts = [...document.querySelectorAll(".chart")];

for (const chart of charts) {
  const { data, layout } = JSON.parse(chart.firstElementChild.textContent);
  chart.style.height = `${layout?.height ?? 450}px`;
  Plotly.newPlot(chart, data, layout, { displayModeBar: false, responsive: true });
}

// Paper cannot be clicked, so the first three entries of each list are opened.
const FIRST_ENTRIES = ".ar > details:not([open], .rest, details + details + details + details)";
let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll(FIRST_ENTRIES)];
  for (const entry of opened) entry.open = true;
  for (const chart of charts) Plotly.relayout(chart, { width: PRINTED_WIDTH });
});
addEventListener("afterprint", () => {
  for (const entry of opened) entry.open = false;
  for (const chart of charts) Plotly.relayout(chart, { width: null, autosize: true });
});
