-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua
-- Returns the summary of shared/coverage.lua, with every item so far in it, as JSON. Writes nothing.
-- include crawl
-- include coverage
return cjson.encode(folded_coverage())
