"""Measuring an agent: cases run on scratch copies of the database, with scripted approvers."""

from signoff.evals.cases import Case, Suite
from signoff.evals.loading import load_suite
from signoff.evals.report import Attempt, CaseResult, Comparison, Report, Score
from signoff.evals.running import evaluate

__all__ = ["Attempt", "Case", "CaseResult", "Comparison", "Report", "Score", "Suite", "evaluate", "load_suite"]
