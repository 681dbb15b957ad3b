-- Work is parked in a line for each site, so that no site blocks another. A line is named "<site>"
-- for requests and "<site> s" for seeds. With a download slot of its own, it is "<site> r<slot>" or
-- "<site> s<slot>". `parked_sites` has every line. One that may be served has a negative score, its
-- rank. Any other score is the time at which to look at it again.
local parked_sites = call.prefix .. 'parked-sites'
local function parked_for(line) return call.prefix .. 'parked:' .. line end

local function line_of(site, slot, kind)
  return (kind == 's' or slot ~= '') and site .. ' ' .. kind .. slot or site
end

local function site_and_slot(line)
  local site, slot = string.match(line, '^([^ ]*) ?.?(.*)')
  return site, slot ~= '' and slot or site
end

-- An entry begins with a number that orders equal priorities, and keeps equal entries apart.
local POSITION_DIGITS, LAST_POSITION = 15, 999999999999999
-- A rank must fit the 53 bits of a score, so priorities beyond this are told apart less finely.
local EXACT_PRIORITIES, TURNS = 2 ^ 18, 2 ^ 32

local function whole(number) return string.format('%.0f', number) end

-- Changes to the counters are gathered here. A script that parks or unparks ends with `save_counts`.
local turn, parked_by_site = nil, {}

local function next_turn()
  turn = (turn or counter('parked_ever')) + 1
  return turn
end

local function count_parked(site, count) parked_by_site[site] = (parked_by_site[site] or 0) + count end

local function save_counts()
  local total = 0
  for site, count in pairs(parked_by_site) do
    if count ~= 0 then add_to(site_queued, site, count) end
    total = total + count
  end
  if total ~= 0 then redis.call('HINCRBY', state, 'parked', total) end
  if turn then redis.call('HSET', state, 'parked_ever', whole(turn)) end
  turn, parked_by_site = nil, {}
end

-- Lines rank by the score of their first entry, and then by whose turn it is.
local function rank_of(score, its_turn)
  local size = math.floor(math.abs(score) + 0.5)
  if size > EXACT_PRIORITIES then
    size = EXACT_PRIORITIES + math.floor(math.log(size / EXACT_PRIORITIES) * 10000)
  end
  size = math.min(size, 2 * EXACT_PRIORITIES)
  return ((score < 0 and -size or size) - 2 * EXACT_PRIORITIES - 1) * TURNS + its_turn % TURNS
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

-- Work joins its line at the next `save_parked`, with one command for each line.
local arrivals = {}

local function park(site, slot, kind, score, payload)
  local line, its_turn, order = line_of(site, slot, kind), next_turn(), score
  if kind == 's' then order = string.format('%.17g', 0 - score) end -- Seeds go by the highest score.
  local position = kind == 'r' and call.queue_order == 'lifo' and LAST_POSITION - its_turn or its_turn
  local new = arrivals[line] or {site = site, rank = 0, entries = {}}
  local entries, count = new.entries, #new.entries
  if order ~= entries[count - 1] then new.rank = math.min(new.rank, rank_of(tonumber(order), its_turn)) end
  -- In two parts, as %d may have only 32 bits and %f is slow.
  local digits = string.format('%06d%09d', math.floor(position / 1e9), position % 1e9)
  entries[count + 1], entries[count + 2] = order, digits .. kind .. score .. '|' .. payload
  arrivals[line] = new
end

local function save_parked()
  for line, new in pairs(arrivals) do
    write_all('ZADD', parked_for(line), new.entries)
    redis.call('ZADD', parked_sites, 'LT', whole(new.rank), line)
    count_parked(new.site, #new.entries / 2)
    use_lines()
  end
  arrivals = {}
end

local function count_unparked(line, count)
  count_parked((site_and_slot(line)), -count)
  if redis.call('EXISTS', parked_for(line)) == 0 then redis.call('ZREM', parked_sites, line) end
end

-- Have a site's lines looked at again, if they are waiting.
local function wake(site)
  redis.call('ZADD', parked_sites, 'XX', 'LT', 0, site, 0, site .. ' s')
end

-- Neighbours in a line are alike. Steps of the golden ratio spread the choices evenly over it.
local function bring_another_forward(line)
  local key = parked_for(line)
  local first = tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  if not first then return end
  local index = whole(math.floor(next_turn() * 0.6180339887 % 1 * redis.call('ZCARD', key)))
  redis.call('ZADD', key, first - 1, redis.call('ZRANGE', key, index, index)[1])
end

local function pop_parked(line, from_the_back)
  local entry = redis.call(from_the_back and 'ZPOPMAX' or 'ZPOPMIN', parked_for(line))[1]
  return entry and string.sub(entry, POSITION_DIGITS + 1)
end

-- Give `receive` a line's first or last pieces of work, until it returns true or has had `count`.
-- They are read one at a time, as they may be of any size. Returns how many it had.
local function unpark(line, count, from_the_back, receive)
  local taken, is_enough = 0, false
  while taken < count and not is_enough do
    local work = pop_parked(line, from_the_back)
    if not work then break end
    taken, is_enough = taken + 1, receive(work)
  end
  count_unparked(line, taken)
  return taken
end
