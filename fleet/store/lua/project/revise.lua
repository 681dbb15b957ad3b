-- Replace a supervisor's record and queue the alerts about the change, unless another supervisor
-- has changed the record since it was read.
-- KEYS: the record's hash, the index of expiries, then an outbox for each alert
-- ARGV: the record's field, the revision that was read, the new record, alerts to keep,
--   seconds to keep them, then the alerts
-- Returns 1 if it was replaced, or else 0.
-- include clock
-- include expiry
local stored = redis.call('HGET', KEYS[1], ARGV[1])
if (stored and cjson.decode(stored).revision or 0) ~= tonumber(ARGV[2]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
for i = 3, #KEYS do
  redis.call('RPUSH', KEYS[i], ARGV[i + 3])
  redis.call('LTRIM', KEYS[i], -ARGV[4], -1)
  expire_later(KEYS[2], KEYS[i], ARGV[5] * 1000)
end
return 1
