-- A lock is a key that expires. A full Redis may evict that, so a copy with no expiry stands in for
-- it until its time is up. It needs shared/clock.lua.
local function copy_of(lock) return lock .. ':held' end

-- The token that holds it, or false.
local function holder_of(lock)
  local token, deadline = unpack(redis.call('HMGET', copy_of(lock), 'token', 'until'))
  return redis.call('GET', lock) or token and tonumber(deadline) > now and token
end

-- For 0 seconds, it is released.
local function hold(lock, token, seconds)
  redis.call('DEL', lock, copy_of(lock)) -- A first write that frees memory lets a full Redis go on.
  if tonumber(seconds) == 0 then return end
  redis.call('SET', lock, token, 'EX', seconds)
  redis.call('HSET', copy_of(lock), 'token', token, 'until', string.format('%d', now + seconds * 1000))
end
