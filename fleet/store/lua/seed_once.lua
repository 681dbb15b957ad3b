-- Add the seeds that this crawl has not accepted before. Safe to repeat.
-- KEYS: start URLs, accepted    ARGV: the start key's type, then a name and a seed for each
-- Returns how many were added.
local start, accepted = unpack(KEYS)
local added = 0
for i = 2, #ARGV, 2 do
  local name, seed = ARGV[i], ARGV[i + 1]
  if redis.call('SISMEMBER', accepted, name) == 0 then
    if ARGV[1] == 'set' then
      redis.call('SADD', start, seed)
    elseif ARGV[1] == 'zset' then
      redis.call('ZADD', start, 0, seed)
    elseif not redis.call('LPOS', start, seed, 'MAXLEN', 1000) then -- It outlives --fresh.
      redis.call('RPUSH', start, seed) -- Spiders read from the left.
    end
    added = added + redis.call('SADD', accepted, name)
  end
end
return added
