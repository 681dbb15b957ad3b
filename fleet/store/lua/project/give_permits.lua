-- Give a worker permits: times at which it may send one request each. They come from an allowance,
-- which has many users. Two permits are at least the smaller of their users' gaps apart. So users
-- with one limit share it, and all together stay within the highest. Lost time is not made up for.
-- KEYS: an allowance for each ask, which has "<last permit> <gap> <waits from>" for each user; then
--   the index of expiries
-- ARGV: four values for each ask: the user, its gap in ms, how many permits it wants, and the id of
--   a permit that it missed, or ''
-- Returns for each ask {ms until each permit given, ms until the next, the id of the last given, ms
--   for which the allowance had lain unused, ms before which it is no use asking again}.
-- include clock
-- include expiry
-- Permits are given this far ahead, which spans several of a worker's polls, so none is missed.
local AHEAD_MS = 500
-- A user that was refused keeps its turn this long, from when it should next ask.
local PATIENCE_MS = 1000
-- One that is far back in the line asks this seldom, as each ask reads every user.
local MAX_BACKOFF_MS = 2000
local KEPT_MS = 60000
local horizon = now + AHEAD_MS

local function id_of(permit) return string.format('%.3f', permit) end
local function expiry_of(user) return math.max(user.last + user.gap, user.waits_from) + KEPT_MS end

local function read_users(key)
  local stored, users = redis.call('HGETALL', key), {}
  for i = 1, #stored, 2 do
    local last, gap, waits_from = string.match(stored[i + 1], '(%S+) (%S+) (%S+)')
    local user = {last = tonumber(last), gap = tonumber(gap), waits_from = tonumber(waits_from)}
    if expiry_of(user) > now then users[stored[i]] = user else redis.call('HDEL', key, stored[i]) end
  end
  return users
end

local function next_permit(users, gap)
  local at = 0
  for _, user in pairs(users) do at = math.max(at, user.last + math.min(gap, user.gap)) end
  return math.max(at, now), math.max(now - at, 0)
end

-- The ms of the allowance that `me` must leave to the waiting users that were served longer ago,
-- as far as their own limits let them use it.
local function owed_to_others(users, me)
  local owed, next_by_gap = 0, {}
  for _, user in pairs(users) do
    if user.last < me.last and user.waits_from <= now and now < user.waits_from + PATIENCE_MS then
      local at = next_by_gap[user.gap] or next_permit(users, user.gap)
      if at <= horizon then owed = owed + math.min(me.gap, user.gap) end
      next_by_gap[user.gap] = at + user.gap
    end
  end
  return owed
end

-- When `me` should ask again: about halfway to its turn. Users with lower limits may not go first.
local function next_ask(users, me, at)
  local due, line = at - AHEAD_MS, 0
  for _, user in pairs(users) do
    local is_waiting = now < user.waits_from + PATIENCE_MS
    if is_waiting and user.last < me.last and user.gap <= me.gap then line = line + user.gap end
  end
  return math.floor(math.max(now, due, math.min(due + (line - AHEAD_MS) / 2, now + MAX_BACKOFF_MS)))
end

local function give(key, name, gap, wanted, missed)
  local users, given = read_users(key), {}
  local me = users[name] or {last = 0, waits_from = 0}
  users[name], me.gap = me, gap
  if missed == id_of(me.last) then me.last = me.last - gap end
  local at, unused = next_permit(users, gap)
  while #given < wanted and at <= horizon and at + owed_to_others(users, me) <= horizon do
    table.insert(given, at - now)
    me.last, at = at, at + gap
  end
  me.waits_from = #given < wanted and next_ask(users, me, at) or 0
  redis.call('HSET', key, name, string.format('%.3f %.17g %.0f', me.last, gap, me.waits_from))
  local expiry = now + KEPT_MS
  for _, user in pairs(users) do expiry = math.max(expiry, expiry_of(user)) end
  expire_later(KEYS[#KEYS], key, math.ceil(expiry - now))
  local backoff = math.min(math.max(me.waits_from - now, 0), MAX_BACKOFF_MS)
  return {given, at - now, id_of(me.last), unused, backoff}
end

local replies = {}
for i = 1, #KEYS - 1 do
  local name, gap, wanted, missed = unpack(ARGV, 4 * i - 3, 4 * i)
  replies[i] = give(KEYS[i], name, tonumber(gap), tonumber(wanted), missed)
end
return replies
