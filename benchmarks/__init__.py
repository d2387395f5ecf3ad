"""Times kgen beside other libraries. docs/performance.md has the method."""

import ml_dtypes  # noqa: F401 - problems name bfloat16
