"""fleet and its peers on the same work in the same run. See docs/design/performance.md."""
