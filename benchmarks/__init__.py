"""Times kgen beside other libraries. docs/performance.md has the method."""
