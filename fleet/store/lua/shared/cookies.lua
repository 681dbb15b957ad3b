-- The crawl's cookies, of which every worker keeps a copy. See CookieReplica in cookies.py.
-- `cookie_groups` has the cookies of each jar, domain and path: "s" for a sign-in or else "-", and
-- then a line "<name>\t<fields>" for each. `cookie_versions` scores each group by its latest change
-- or use. That is the order in which workers read them, and in which they are dropped for room.
local cookie_groups, cookie_versions = call.prefix .. 'cookies', call.prefix .. 'cookie-versions'
local MAX_GROUP_BYTES, GROUP_OVERHEAD = 64000, 150
local GROUPS_PER_ANSWER, BYTES_PER_ANSWER = 500, 250000
local cookie_bytes_written = 0

local function is_sign_in(group) return string.sub(group, 1, 1) == 's' end

local function count_group(id, group, sign)
  local size = sign * (#id + #group + GROUP_OVERHEAD)
  redis.call('HINCRBY', state, 'cookie_bytes', size)
  if is_sign_in(group) then redis.call('HINCRBY', state, 'sign_in_bytes', size) end
end

local function renew_group(id)
  redis.call('ZADD', cookie_versions, redis.call('HINCRBY', state, 'cookie_version', 1), id)
end

-- A change with no fields deletes its cookie. Past the limit, expired cookies go, and then the last.
local function merge_cookies(group, changes)
  local names, fields_of, size = {}, {}, 0
  for name, fields in string.gmatch(string.sub(group, 2) .. changes, '([^\t]*)\t([^\n]*)\n') do
    if not fields_of[name] then table.insert(names, name) end
    fields_of[name] = fields
  end
  local lines, is_crowded = {}, #group + #changes > MAX_GROUP_BYTES
  for _, name in ipairs(names) do
    local fields = fields_of[name]
    local line, expires = name .. '\t' .. fields .. '\n', tonumber(string.match(fields, '^%[(%d+)') or '')
    if fields ~= '' and not (is_crowded and expires and expires * 1000 < now) then
      if size + #line > MAX_GROUP_BYTES then
        redis.call('HINCRBY', state, 'count:cookies_too_large', 1)
      else
        size = size + #line
        table.insert(lines, line)
      end
    end
  end
  return table.concat(lines)
end

-- Without changes, this only records that the group is in use.
local function change_cookies(id, signs_in, changes)
  local before = redis.call('HGET', cookie_groups, id)
  if not before and changes == '' then return end
  local kind = (signs_in == '1' or before and is_sign_in(before)) and 's' or '-'
  local group = kind .. merge_cookies(before or '-', changes)
  if before then count_group(id, before, -1) end
  count_group(id, group, 1)
  redis.call('HSET', cookie_groups, id, group)
  renew_group(id)
  cookie_bytes_written = cookie_bytes_written + #id + #changes + GROUP_OVERHEAD
end

-- Drop the groups that were used least recently. Sign-ins stay, while they take half the room at most.
-- A call can drop more than it added, and never so much that it holds up Redis.
local function trim_cookies()
  if cookie_bytes_written == 0 then return end
  for _ = 1, cookie_bytes_written / GROUP_OVERHEAD + 100 do
    if counter('cookie_bytes') <= call.max_cookie_bytes then return end
    local id = redis.call('ZRANGE', cookie_versions, 0, 0)[1]
    if not id then return end
    local group = redis.call('HGET', cookie_groups, id) or '-'
    if is_sign_in(group) and counter('sign_in_bytes') <= call.max_cookie_bytes / 2 then
      renew_group(id)
    else
      count_group(id, group, -1)
      redis.call('HDEL', cookie_groups, id)
      redis.call('ZREM', cookie_versions, id)
      local name = is_sign_in(group) and 'count:sign_ins_dropped' or 'count:cookies_dropped'
      if #group > 1 then redis.call('HINCRBY', state, name, 1) end
    end
  end
end

-- The fields of CookieUpdate in lease.py, for a worker whose copy is at version `since`.
local function cookie_update(since)
  local latest = counter('cookie_version')
  if latest <= since then return {{}, since, 1, 1, false} end
  local changed = redis.call(
    'ZRANGEBYSCORE', cookie_versions, since + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, GROUPS_PER_ANSWER)
  local groups, size, version = {}, 0, latest
  for i = 1, #changed, 2 do
    if size > BYTES_PER_ANSWER then break end
    local group = redis.call('HGET', cookie_groups, changed[i]) or '-'
    size, version = size + #changed[i] + #group, tonumber(changed[i + 1])
    table.insert(groups, {changed[i], version, group})
  end
  local oldest = tonumber(redis.call('ZRANGE', cookie_versions, 0, 0, 'WITHSCORES')[2] or latest + 1)
  local is_filling = counter('cookie_bytes') > call.max_cookie_bytes / 2
  return {groups, version, version == latest, oldest, is_filling and (oldest + latest) / 2 or 0}
end

return change_cookies, trim_cookies, cookie_update
