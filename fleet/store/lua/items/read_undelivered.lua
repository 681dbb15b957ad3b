-- Drop the entries of a run that have been delivered, and read the next. See Delivery in items.py.
-- KEYS: the undelivered entries, the crawl's state
-- ARGV: how many entries have ever been delivered; the most entries and bytes to read; a separator
-- Returns {how many came before the batch, how many are undelivered, the batch as `batch_of` joins it}.
-- include batching
local undelivered, state = unpack(KEYS)
local delivered, dropped = tonumber(ARGV[1]), tonumber(redis.call('HGET', state, 'delivered')) or 0
if delivered > dropped then
  redis.call('LTRIM', undelivered, delivered - dropped, -1)
  redis.call('HSET', state, 'delivered', delivered)
end
local batch = batch_of(undelivered, 0, tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4])
return {math.max(delivered, dropped), redis.call('LLEN', undelivered), batch}
