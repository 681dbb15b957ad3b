-- Work for a rate-limited site is parked in a queue of that site's own, so it does not block others.
-- `parked_sites` scores each site by when it could next use a request, and `pauses` by when its
-- Retry-After ends.
local parked_sites, pauses = call.prefix .. 'parked-sites', call.prefix .. 'pauses'
local function parked_for(site) return call.prefix .. 'parked:' .. site end

-- An entry begins with a number that orders equal priorities, and keeps equal entries apart.
local POSITION_DIGITS, LAST_POSITION = 15, 999999999999999

local function park(site, work)
  local kind, score = unpack_work(work)
  local position = redis.call('HINCRBY', state, 'parked_ever', 1)
  if kind == 'r' and call.queue_order == 'lifo' then position = LAST_POSITION - position end
  local entry = string.format('%0' .. POSITION_DIGITS .. '.0f', position) .. work
  redis.call('ZADD', parked_for(site), kind == 'r' and score or 0, entry)
  redis.call('ZADD', parked_sites, 'NX', 0, site)
  redis.call('HINCRBY', state, 'parked', 1)
end

-- Give a site's first or last `count` pieces of work to `receive`. Returns how many there were.
local function unpark(site, count, from_the_back, receive)
  local key = parked_for(site)
  local entries = redis.call(from_the_back and 'ZREVRANGE' or 'ZRANGE', key, 0, count - 1)
  for _, entry in ipairs(entries) do
    receive(string.sub(entry, POSITION_DIGITS + 1))
    redis.call('ZREM', key, entry)
  end
  if #entries > 0 then redis.call('HINCRBY', state, 'parked', -#entries) end
  if redis.call('EXISTS', key) == 0 then redis.call('ZREM', parked_sites, site) end
  return #entries
end
