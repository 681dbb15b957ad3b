-- The index of storage. ARGV[1] is what its keys begin with: they are all in the project's slot.
-- A blob is known by its entry, "<id> <size> <place>", and is counted under one state at a time:
-- pending while it is written, then pinned, evictable or favoured, and dropped until its bytes are
-- removed. The evictable and the favoured each have a queue, with scores from one sequence.
local base = ARGV[1]
local ENTRIES, NAMES, PENDING, USAGE =
  base .. 'entries', base .. 'names', base .. 'pending', base .. 'usage'
local REDIS, CHUNK = 'redis', 262080 -- As in store/project/blobs.py.

local function parse(entry)
  local id, size, place = string.match(entry, '^(%S+) (%d+) (.+)$')
  return id, tonumber(size), place
end

local function bytes(state, place)
  return tonumber(redis.call('HGET', USAGE, state .. ' ' .. place)) or 0
end

local function count(entry, state, sign)
  local _, size, place = parse(entry)
  local field = state .. ' ' .. place
  if size > 0 and redis.call('HINCRBY', USAGE, field, string.format('%d', sign * size)) == 0 then
    redis.call('HDEL', USAGE, field)
  end
end

local function discard(entry)
  local id, size, place = parse(entry)
  if place == REDIS then
    for n = 0, math.ceil(size / CHUNK) - 1 do
      redis.call('UNLINK', base .. 'chunk:' .. id .. ':' .. n)
    end
  elseif redis.call('SADD', base .. 'dropped:' .. place, entry) == 1 then
    count(entry, 'dropped', 1)
  end
end

-- Each of these begins with a write that even a full Redis accepts.
local function abandon(entry)
  if redis.call('ZREM', PENDING, entry) == 1 then count(entry, 'pending', -1) end
  local id, _, place = parse(entry)
  -- It may never have got there, as with a mistyped url, so it is not said to take any space.
  discard(place == REDIS and entry or id .. ' 0 ' .. place)
end

local function drop(name)
  local entry = redis.call('HGET', ENTRIES, name)
  if not entry then return end
  local _, _, place = parse(entry)
  redis.call('HDEL', ENTRIES, name)
  redis.call('ZREM', NAMES, name)
  local function left(state) return redis.call('ZREM', base .. state .. ':' .. place, name) == 1 and state end
  count(entry, left('evictable') or left('favoured') or 'pinned', -1)
  discard(entry)
end
