from tests.saliency_reports.conftest import reports as reports
