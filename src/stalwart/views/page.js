const options = {
  responsive: true,
  displaylogo: false,
  // Naming the buttons leaves out any that would send the data elsewhere.
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  toImageButtonOptions: { format: "svg" },
};
document.querySelectorAll(".chart").forEach((place, index) => {
  Plotly.newPlot(place, figures[index].data, figures[index].layout, options);
});

// The page of a run that is still training follows it, until the reader starts to explore.
if (document.querySelector(".training")) {
  const timer = setTimeout(() => location.reload(), 15000);
  addEventListener("pointerdown", () => clearTimeout(timer), true);
}
