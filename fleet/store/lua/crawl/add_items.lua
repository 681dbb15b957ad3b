-- Count items, and store those that are no repeats, for a worker that holds no lease.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua; then for each entry its number of like items, the key of a
--   list and an item for it (or two empty strings), and an identity, a shape and a URL. The shape is
--   "-" for an item that is counted elsewhere.
-- Returns nothing.
-- include crawl
-- include coverage
local coverage = new_coverage()
for i = 2, #ARGV, 6 do
  local amount, key, item, identity, shape, url = unpack(ARGV, i, i + 5)
  local kept = coverage.admit(amount, identity, shape ~= '-' and shape, url)
  if kept > 0 and key ~= '' then redis.call('RPUSH', key, item) end
end
coverage.save()
