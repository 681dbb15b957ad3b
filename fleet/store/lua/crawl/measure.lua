-- Read a crawl's counts atomically, in time that grows only with its number of workers.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with the key names `drained` and `staged`
-- Returns {{type, size} for each of the spider's keys, claims in flight, listed failures,
--   1 if a worker is busy, items drained or being drained, the state's fields and values,
--   the dupefilter's record}.
-- include clock
-- include size
-- include crawl
-- include dupefilter
local sizes = {}
for i, key in ipairs({start_urls, queue, dupefilter, items, unpack(call.more_starts)}) do
  sizes[i] = {type_and_size(key)}
end
local filter = open_dupefilter()
if sizes[3][1] == filter.type then sizes[3][2] = filter.size() end
local drained = (redis.call('GET', call.drained) or 0) + redis.call('LLEN', call.staged)
return {
  sizes, count_in_flight(), redis.call('HLEN', failures), is_anyone_busy(now),
  drained, redis.call('HGETALL', state), filter.record,
}
