// Renders time, token counts and coverage. Concurrent questions share the engine, so busy_seconds is shown too.
function renderStats({ stats, coverage }) {
  const [wallTime, busyTime] = [stats.seconds, stats.busy_seconds].map((value) => `${value?.toFixed(1)} s`);
  const wasConcurrent = stats.busy_seconds > 0 && stats.busy_seconds < 0.9 * stats.seconds;
  const renderStat = (name, value, detail) =>
    createElement("div", "", createElement("dt", "", name), createElement("dd", "", createElement("strong", "", value), " ", detail));
  return [
    renderStat("Time", wallTime, wasConcurrent && `${busyTime} busy`),
    renderStat("Prompt", formatNumber(stats.prompt_tokens), `${formatNumber(stats.cached_tokens)} cached`),
    renderStat("Generated", formatNumber(stats.generated_tokens), "tokens"),
    coverage?.passages > 0 &&
      renderStat(
        "Passages",
        `${formatNumber(coverage.passages_read)} of ${formatNumber(coverage.passages)}`,
        `${formatNumber(coverage.files_read)} of ${formatCount(coverage.files, "file")}`,
      ),
  ];
}
