-- Work is parked in a line for each site, so that no site blocks another. A line is named "<site>"
-- for requests and "<site> s" for seeds. With a download slot of its own, it is "<site> r<slot>" or
-- "<site> s<slot>". `parked_sites` has every line. One that may be served has a negative score, its
-- rank. Any other score is the time at which to look at it again.
local parked_sites = call.prefix .. 'parked-sites'
local function parked_for(line) return call.prefix .. 'parked:' .. line end

local function site_and_slot(line)
  local site, slot = string.match(line, '^([^ ]*) ?.?(.*)')
  return site, slot ~= '' and slot or site
end

-- An entry begins with a number that orders equal priorities, and keeps equal entries apart.
local POSITION_DIGITS, LAST_POSITION = 15, 999999999999999
-- A rank must fit the 53 bits of a score, so priorities beyond this are told apart less finely.
local EXACT_PRIORITIES, TURNS = 2 ^ 18, 2 ^ 32

local function whole(number) return string.format('%.0f', number) end
local function next_turn() return redis.call('HINCRBY', state, 'parked_ever', 1) end

-- Lines rank by the score of their first entry, and then by whose turn it is.
local function rank_of(score, turn)
  local size = math.floor(math.abs(score) + 0.5)
  if size > EXACT_PRIORITIES then
    size = EXACT_PRIORITIES + math.floor(math.log(size / EXACT_PRIORITIES) * 10000)
  end
  size = math.min(size, 2 * EXACT_PRIORITIES)
  return ((score < 0 and -size or size) - 2 * EXACT_PRIORITIES - 1) * TURNS + turn % TURNS
end

-- While a crawl has one site and nothing holds that back, the shared queue serves as its line.
local uses_lines, only_site = unpack(redis.call('HMGET', state, 'uses_lines', 'only_site'))

local function use_lines()
  if uses_lines then return end
  uses_lines, only_site = true, false
  redis.call('HSET', state, 'uses_lines', 1)
  redis.call('HDEL', state, 'only_site')
end

local function notice_site_of(payload)
  if uses_lines then return end
  local site = site_in(payload)
  if site == '' then
    redis.call('HSET', state, 'has_unknown_sites', 1)
  elseif not only_site then
    only_site = site
    redis.call('HSET', state, 'only_site', site)
    redis.call('UNLINK', site_returned)
  elseif site ~= only_site then
    use_lines()
  end
end

local function park(site, work, slot)
  local kind, score = string.match(work, '^(.)([^|]*)')
  local line, turn = site, next_turn()
  if kind == 's' or (slot or '') ~= '' then line = site .. ' ' .. kind .. (slot or '') end
  score = kind == 's' and 0 - score or tonumber(score) -- Seeds go by the highest score.
  local position = kind == 'r' and call.queue_order == 'lifo' and LAST_POSITION - turn or turn
  local entry = string.format('%0' .. POSITION_DIGITS .. '.0f', position) .. work
  redis.call('ZADD', parked_for(line), string.format('%.17g', score), entry)
  redis.call('ZADD', parked_sites, 'LT', whole(rank_of(score, turn)), line)
  redis.call('HINCRBY', state, 'parked', 1)
  add_to(site_queued, site, 1)
  use_lines()
end

local function count_unparked(line, count)
  if count > 0 then
    redis.call('HINCRBY', state, 'parked', -count)
    add_to(site_queued, (site_and_slot(line)), -count)
  end
  if redis.call('EXISTS', parked_for(line)) == 0 then redis.call('ZREM', parked_sites, line) end
end

-- Give `receive` a line's first or last pieces of work, until it returns true or has had `count`.
-- They are read one at a time, as they may be of any size. Returns how many it had.
local function unpark(line, count, from_the_back, receive)
  local taken, is_enough = 0, false
  while taken < count and not is_enough do
    local entry = redis.call(from_the_back and 'ZPOPMAX' or 'ZPOPMIN', parked_for(line))[1]
    if not entry then break end
    taken, is_enough = taken + 1, receive(string.sub(entry, POSITION_DIGITS + 1))
  end
  count_unparked(line, taken)
  return taken
end
