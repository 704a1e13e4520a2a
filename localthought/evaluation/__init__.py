"""Compares methods on datasets: tasks, resumable runs, statistics and reports."""

# Lazy, because `doctor` imports this package only for the sandbox.
lazy from localthought.evaluation.report import EvaluationReport, open_report
lazy from localthought.evaluation.report_view import write_report
lazy from localthought.evaluation.runner import evaluate

__all__ = ["EvaluationReport", "evaluate", "open_report", "write_report"]
