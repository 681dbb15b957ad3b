-- The URLs at which the most redirects ended, as JSON in the state: {url: [dropped, fetched]}.
local redirects = {}
do
  -- Trimming many at once gives a new URL time to overtake the others.
  local MAX_URLS, KEPT_URLS = 48, 16
  local by_url, size = nil, 0

  local function trim()
    local urls = {}
    for url in pairs(by_url) do urls[#urls + 1] = url end
    local function total(url) return by_url[url][1] + by_url[url][2] end
    table.sort(urls, function(a, b) return total(a) > total(b) end)
    for i = KEPT_URLS + 1, #urls do by_url[urls[i]] = nil end
    size = KEPT_URLS
  end

  function redirects.add(url, dropped, fetched)
    if not by_url then
      by_url = cjson.decode(redis.call('HGET', state, 'redirects') or '{}')
      for _ in pairs(by_url) do size = size + 1 end
    end
    if not by_url[url] then
      if size >= MAX_URLS then trim() end
      by_url[url], size = {0, 0}, size + 1
    end
    by_url[url] = {by_url[url][1] + dropped, by_url[url][2] + fetched}
  end

  function redirects.save()
    if by_url then redis.call('HSET', state, 'redirects', cjson.encode(by_url)) end
  end
end
