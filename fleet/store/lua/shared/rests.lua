-- The reasons behind holds. `rests` has a JSON record for each resting route to `call.site`: the
-- site for everyone (host ''), for one host, or for one proxy of a host. See politeness.py.
local rests, rest_ends = call.prefix .. 'rests', call.prefix .. 'rest-ends'
local FORGOTTEN_PER_CALL = 20

local function route_of(host, proxy) return call.site .. ' ' .. host .. ' ' .. (proxy or '') end

local function forget_rest(route)
  local stored = redis.call('HGET', rests, route)
  if not stored then return end
  local rest = cjson.decode(stored)
  if rest.proxy == '' then lift(rest.site, rest.host) end
  redis.call('HDEL', rests, route)
  redis.call('ZREM', rest_ends, route)
end

local function read_rest(host, proxy)
  local stored = redis.call('HGET', rests, route_of(host, proxy))
  local rest = stored and cjson.decode(stored)
  return rest and rest.ends >= now - call.stale_ms and rest
end

local function new_rest(host, proxy)
  return {site = call.site, host = host, proxy = proxy or '', since = now, ends = now, waits = 0}
end

local function save_rest(rest)
  local route = route_of(rest.host, rest.proxy)
  rest.kind, rest.reason = call.kind, call.reason
  redis.call('HSET', rests, route, cjson.encode(rest))
  redis.call('ZADD', rest_ends, rest.ends, route)
  redis.call('HSET', state, 'has_rested', 1)
end

local function forget_stale_rests()
  local stale = redis.call(
    'ZRANGEBYSCORE', rest_ends, '-inf', now - call.stale_ms, 'LIMIT', 0, FORGOTTEN_PER_CALL)
  for _, route in ipairs(stale) do forget_rest(route) end
end
