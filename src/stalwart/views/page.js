const options = {
  responsive: true,
  displaylogo: false,
  // Naming the buttons leaves out any that would send the data elsewhere.
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  toImageButtonOptions: { format: "svg" },
};
document.querySelectorAll(".chart").forEach((place, index) => {
  const { data, layout } = figures[index];
  // A narrow chart has no room for a legend at its side.
  if (place.closest(".audit")) layout.legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };
  Plotly.newPlot(place, data, layout, options);
});

// The page of a run that is still training follows it, until the reader starts to explore.
if (document.querySelector(".training")) {
  const timer = setTimeout(() => location.reload(), 15000);
  addEventListener("pointerdown", () => clearTimeout(timer), true);
}
