-- The three kinds of dupefilter. Each has its Redis `type`, `size()`, `add(fingerprints)`, which
-- returns the set of the new ones, and may have `after_results(count)`. See frontier.py.
local kinds = {}

local function one_by_one(add)
  return function(fingerprints)
    local new = {}
    for _, fingerprint in ipairs(fingerprints) do new[fingerprint] = add(fingerprint) or new[fingerprint] end
    return new
  end
end

function kinds.set()
  local filter = {type = 'set'}

  function filter.size() return redis.call('SCARD', dupefilter) end

  function filter.add(fingerprints)
    local new, missing = {}, {}
    for from = 1, #fingerprints, VALUES_PER_COMMAND do
      local to = math.min(from + VALUES_PER_COMMAND - 1, #fingerprints)
      local found = redis.call('SMISMEMBER', dupefilter, unpack(fingerprints, from, to))
      for i = from, to do
        if found[i - from + 1] == 0 then new[fingerprints[i]], missing[#missing + 1] = true, fingerprints[i] end
      end
    end
    write_all('SADD', dupefilter, missing)
    return new
  end

  return filter
end

-- The bitmap begins with its own count, so the two are copied and deleted together.
function kinds.bloom(shape)
  local COUNT_BITS, bits, added, operations = 64, shape.bits, 0, {}
  local filter = {type = 'string'}

  function filter.size() return redis.call('BITFIELD_RO', dupefilter, 'GET', 'i64', '0')[1] end

  filter.add = one_by_one(function(fingerprint)
    if #operations == 0 then
      -- Allocate it whole, as Redis reserves spare memory for a string that grows.
      if redis.call('EXISTS', dupefilter) == 0 then
        redis.call('SETBIT', dupefilter, COUNT_BITS + bits - 1, 0)
      end
      for i = 1, 4 * shape.hashes, 4 do
        operations[i], operations[i + 1], operations[i + 2], operations[i + 3] = 'SET', 'u1', '', '1'
      end
    end
    -- Triple hashing. A project's own fingerprint can be any text, so it is hashed again.
    local digest = redis.sha1hex(fingerprint)
    local function part(from) return tonumber('0x' .. string.sub(digest, from, from + 11)) % bits end
    local x, y, z = part(1), part(13), part(25)
    for i = 3, #operations, 4 do
      operations[i] = string.format('%d', COUNT_BITS + x)
      x, y = (x + y) % bits, (y + z) % bits
    end
    for _, before in ipairs(redis.call('BITFIELD', dupefilter, unpack(operations))) do
      if before == 0 then
        added = added + 1
        return true
      end
    end
    return false
  end)

  function filter.after_results()
    if added > 0 then redis.call('BITFIELD', dupefilter, 'INCRBY', 'i64', '0', added) end
    added = 0
  end

  return filter
end

-- Each fingerprint's score is when it was last queued.
function kinds.expiring(shape)
  local SPARE_TRIM, cutoff = 500, now - shape.recrawl_after * 1000
  local filter = {type = 'zset'}

  local function count_expired() return redis.call('ZCOUNT', dupefilter, '-inf', cutoff) end

  function filter.size() return redis.call('ZCARD', dupefilter) - count_expired() end

  -- Unlike the size, this falls only when the key has lost entries that were still wanted.
  function filter.total() return redis.call('ZCARD', dupefilter) + counter('trimmed') end

  filter.add = one_by_one(function(fingerprint)
    local queued_at = redis.call('ZSCORE', dupefilter, fingerprint)
    if queued_at and tonumber(queued_at) > cutoff then return false end
    redis.call('ZADD', dupefilter, now, fingerprint)
    return true
  end)

  -- A call trims more than it can add, and never so much that it holds up Redis.
  function filter.after_results(count)
    if count > 0 then redis.call('HSETNX', state, 'round_began', now) end
    local trimmed = math.min(count_expired(), count + SPARE_TRIM)
    if trimmed == 0 then return end
    redis.call('ZREMRANGEBYRANK', dupefilter, 0, trimmed - 1)
    redis.call('HINCRBY', state, 'trimmed', trimmed)
  end

  return filter
end

-- The crawl's record gives the kind, so workers can't disagree. `fallback` is used if that is lost.
-- A set needs no record: plain Scrapy-Redis leaves none.
local function open_dupefilter(fallback)
  local field = 'dupefilter:' .. dupefilter
  local is_set = redis.call('TYPE', dupefilter).ok == 'set'
  local record = not is_set and (redis.call('HGET', state, field) or fallback)
  local shape = record and cjson.decode(record) or {kind = 'set'}
  local filter = kinds[shape.kind](shape)
  filter.record, filter.recrawl_after = record or false, shape.recrawl_after or 0
  filter.total = filter.total or filter.size

  function filter.settle(count)
    if record then redis.call('HSETNX', state, field, record) end
    if filter.after_results then filter.after_results(count) end
  end

  return filter
end

return open_dupefilter
