-- A claim's results that are too many for one call come in parts, which take effect in three steps.
-- Each is staged, and dropped if the lease is revoked. One short step then commits them all, along
-- with the claim's end. After that anyone applies them, one in each call. See results.py.
local function stage_part(part)
  local id, lease = redis.call('HINCRBY', state, 'parts_ever', 1), lease_of(call.job)
  redis.call('HSET', parts, id, part)
  redis.call('HSET', lease, 'parts', (redis.call('HGET', lease, 'parts') or '') .. ' ' .. id)
end

local function commit_parts()
  for id in take_staged_parts(call.job) do redis.call('RPUSH', committed_parts, id) end
end

-- The next part's results, laid out as in ARGV. The types of its keys are added to `key_types`.
local function read_committed_part(key_types)
  local id = redis.call('LINDEX', committed_parts, 0)
  if not id then return false end
  local part, values, count, at = redis.call('HGET', parts, id) or '', {}, 0, 1
  while at <= #part do
    local colon = string.find(part, ':', at, true)
    local last = colon + string.sub(part, at, colon - 1)
    count, at = count + 1, last + 1
    values[count] = string.sub(part, colon + 1, last)
  end
  for key, kind in pairs(cjson.decode(values[1] or '{}')) do key_types[key] = kind end
  return values
end

local function drop_committed_part() redis.call('HDEL', parts, redis.call('LPOP', committed_parts)) end
