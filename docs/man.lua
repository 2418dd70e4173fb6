-- A pandoc filter that turns a page of docs/ into a man page. meson.build gives it the metadata.
--
-- A page starts with its title. A code block just below that is the synopsis, and the text up to the
-- next heading is the description.

local stringify = pandoc.utils.stringify

local MAN_PAGES = {
  ["fi_sharp.md"] = "fi_sharp(7)",
  ["mpi.md"] = "sharp-run(1)",
  ["sharp-aggregator.md"] = "sharp-aggregator(1)",
  ["sharp-bench.md"] = "sharp-bench(1)",
  ["sharp-mpi-bench.md"] = "sharp-mpi-bench-openmpi(1)",
  ["tracing.md"] = "sharp-trace(1)",
}
local LINE = 70 -- The characters across which pandoc spreads a table's relative widths.
local GAP = 3 -- Between two columns.
local SHORT = 16 -- A column whose cells are no longer than this is not wrapped.

local function section(title)
  return pandoc.Header(1, title:upper())
end

-- A terminal has no links, so the other page is named after the link's text.
local function name_target(link)
  local file = link.target:match("^([%w_-]+%.md)")
  if not file then return link.content end
  return link.content .. { pandoc.Space(), pandoc.Str("[" .. (MAN_PAGES[file] or file) .. "]") }
end

-- The lengths of a column's longest cell and longest word.
local function measure(grid, column)
  local cell, word = 0, 0
  for _, row in ipairs({ grid.headers, table.unpack(grid.rows) }) do
    local text = stringify(row[column])
    cell = math.max(cell, #text)
    for each in text:gmatch("%S+") do word = math.max(word, #each) end
  end
  return cell, word
end

-- An entry for each row, tagged with its first cell. The other cells are labelled with their headings.
local function as_list(grid)
  local entries = {}
  for _, row in ipairs(grid.rows) do
    local text = pandoc.List()
    for column = 2, #row do
      local heading = stringify(grid.headers[column])
      if stringify(row[column]) ~= "" then
        if #text > 0 then text:insert(pandoc.RawInline("man", "\n.br\n")) end
        if heading ~= "Meaning" then text:extend({ pandoc.Str(heading .. ":"), pandoc.Space() }) end
        text:extend(pandoc.utils.blocks_to_inlines(row[column]))
      end
    end
    table.insert(entries, { pandoc.utils.blocks_to_inlines(row[1]), { { pandoc.Para(text) } } })
  end
  return pandoc.DefinitionList(entries)
end

-- Markdown gives no widths. Each column gets its longest word, and a share of the room that is left.
-- More than two columns of long sentences would be too narrow to read, and become a list.
local function fit(block)
  local grid = pandoc.utils.to_simple_table(block)
  local columns = #grid.headers
  local least, wish, wishes, room = {}, {}, 0, LINE - GAP * (columns - 1)
  for column = 1, columns do
    local cell, word = measure(grid, column)
    least[column] = cell <= SHORT and cell or word
    wish[column] = cell - least[column]
    wishes, room = wishes + wish[column], room - least[column]
  end
  if room < 0 or (columns > 2 and wishes > 3 * room) then return as_list(grid) end
  for column = 1, columns do
    grid.widths[column] = (least[column] + wish[column] * room / math.max(wishes, room, 1)) / LINE
  end
  -- On a terminal this lengthens the page. Otherwise tbl warns of a row that crosses the page's end.
  return { pandoc.RawBlock("man", ".if n .ne 200"), pandoc.utils.from_simple_table(grid) }
end

function Pandoc(page)
  local meta = page.meta
  local name = stringify(meta.name)
  local body = page
    :walk({
      Link = name_target,
      Image = function() return {} end,
      Code = function(code) return pandoc.Strong(code.text) end,
      Header = function(header)
        return header.level == 2 and section(stringify(header)) or pandoc.Header(2, header.content)
      end,
    })
    :walk({ Table = fit }).blocks
  body:remove(1)

  local blocks = pandoc.List({
    pandoc.RawBlock("man", ".nr HY 0\n.nh"), -- Hyphenation would split identifiers.
    section("Name"),
    pandoc.Para(name .. " - " .. stringify(meta.summary)),
  })
  if body[1].t == "CodeBlock" then blocks:extend({ section("Synopsis"), body:remove(1) }) end
  blocks:insert(section("Description"))
  blocks:extend(body)
  blocks:extend({ section("Files"), pandoc.Para("The pages whose names end in .md are in " .. stringify(meta.pages)) })

  meta.title = name:upper()
  meta.header = "sharp manual"
  meta.adjusting = "l"
  return pandoc.Pandoc(blocks, meta)
end
