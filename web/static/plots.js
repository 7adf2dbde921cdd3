// Draws the figures that the server describes, in the page's colours, and exports them for print.

const dark = matchMedia("(prefers-color-scheme: dark)");
const PRINT = { text: "#1b1f24", grid: "#dde1e6", paper: "#ffffff" };
let plotly;

// Plotly is large, so only pages with a plot fetch it.
function loadPlotly() {
  plotly ??= new Promise((onload) =>
    document.head.append(Object.assign(document.createElement("script"), { src: document.body.dataset.plotly, onload })),
  );
  return plotly;
}

function figureOf(element, { text, grid, paper }) {
  const { data, layout } = JSON.parse(element.querySelector("script").textContent);
  const axis = { gridcolor: grid, zeroline: false, automargin: true, fixedrange: true };
  return {
    data,
    layout: {
      font: { color: text, family: "system-ui, sans-serif", size: 12 },
      paper_bgcolor: paper,
      plot_bgcolor: paper,
      margin: { l: 50, r: 12, t: 6, b: 42 },
      showlegend: Boolean(layout.showlegend) && element.clientWidth > 600,
      hovermode: "closest",
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    },
  };
}

export async function drawPlots(again = false) {
  for (const element of document.querySelectorAll(again ? ".plot" : ".plot:not([data-drawn])")) {
    await loadPlotly();
    const style = getComputedStyle(element);
    const figure = figureOf(element, { text: style.color, grid: style.borderTopColor, paper: "rgba(0,0,0,0)" });
    await Plotly.react(element.querySelector(".canvas"), { ...figure, config: { displayModeBar: false, responsive: true } });
    element.dataset.drawn = "";
    await new Promise((next) => setTimeout(next)); // lets the page respond between plots
  }
}

export function erasePlots(region) {
  for (const canvas of region.querySelectorAll("[data-drawn] .canvas")) Plotly.purge(canvas);
}

dark.addEventListener("change", () => drawPlots(true));

document.addEventListener("click", async ({ target }) => {
  const format = target.dataset.export;
  if (!format) return;
  await loadPlotly();
  const element = target.closest(".plot");
  const figure = figureOf(element, PRINT);
  const title = { text: element.querySelector(".plot-title").innerHTML }; // escaped, as Plotly reads HTML
  const caveats = [...element.querySelectorAll("[data-caveat]")].map((each) => `${each.dataset.caveat} ${each.innerHTML}`);
  if (caveats.length) title.subtitle = { text: caveats.join("<br>") };
  Object.assign(figure.layout, { title, showlegend: true, margin: { t: 50 + 20 * caveats.length } });
  Plotly.downloadImage(figure, { format, filename: element.id, width: 760, height: 440, scale: format === "png" ? 3 : 1 });
});
