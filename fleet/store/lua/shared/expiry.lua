-- Under a volatile-* policy, a full Redis evicts any key that has an expiry. So a key that must last
-- its time has none. It is listed in an index, and a later call deletes it once it is due.
-- It needs shared/clock.lua.
local function expire_later(index, key, ms)
  redis.call('PERSIST', key) -- An earlier release may have given it an expiry.
  redis.call('ZADD', index, string.format('%d', now + ms), key)
  for _, due in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, 16)) do
    redis.call('UNLINK', due)
    redis.call('ZREM', index, due)
  end
end
