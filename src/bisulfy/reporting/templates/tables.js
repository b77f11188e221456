// Tables that can be sorted, searched and saved, and that follow the chosen sample and amplicon.

const TABLE_ROWS = 15;
const MOST_UNPAGED_ROWS = 32;
const MOST_PRINTED_ROWS = 400;
const BY_NAME = new Intl.Collator("en", { numeric: true });
const isNumeric = ([, , format]) => !["text", "pattern"].includes(format);

class Table {
  // Each of `columns` is a name, a heading and a format. `drawRow` gives a row's element.
  constructor(title, columns, { drawRow, size = TABLE_ROWS, mostPrinted = MOST_PRINTED_ROWS } = {}) {
    Object.assign(this, { title, columns, size, mostPrinted, rows: [], order: null });
    this.drawRow = drawRow ?? ((row) => this.plainRow(row));
    this.pager = new Pager("rows", () => this.draw());
    this.search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
    this.search.oninput = () => this.refresh();
    this.status = element("p", { className: "status" });
    this.heads = columns.map((column) => {
      const head = element("th", { className: column[2] }, button(column[1], () => this.sortBy(column)));
      head.dataset.heading = column[1];
      return head;
    });
    this.body = element("tbody");
    this.table = element("table", {}, element("thead", {}, element("tr", {}, ...this.heads)), this.body);
    const save = button("Save TSV", () => downloadRows(this.title, columns, this.matching));
    const tools = element("div", { className: "tools" }, this.search, this.pager.element, save);
    this.element = element("div", { className: "table" }, tools, this.table, this.status);
  }

  show(rows) {
    this.rows = rows;
    this.refresh();
  }

  sortBy(column) {
    const again = this.order?.column === column;
    this.order = { column, sign: again ? -this.order.sign : 1 };
    this.columns.forEach((other, n) => {
      const direction = this.order.sign > 0 ? "ascending" : "descending";
      this.heads[n].ariaSort = other === column ? direction : null;
    });
    this.refresh(false);
  }

  // Where a sample or an amplicon has several rows, choosing it narrows the table to those.
  refresh(turnToChosen = true) {
    let rows = this.rows;
    this.narrowed = [];
    for (const [key, name] of Object.entries(chosen)) {
      const own = name === null ? [] : rows.filter((row) => row[key] === name);
      if (own.length > 1 && own.length < rows.length) {
        rows = own;
        this.narrowed.push(name);
      }
    }
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) {
      rows = rows.filter((row) => {
        row._text ??= this.columns.map((column) => shown(row, column)).join("\t").toLowerCase();
        return words.every((word) => row._text.includes(word));
      });
    }
    this.matching = this.order ? this.sorted(rows) : rows;
    this.pager.page = 0;
    this.draw(turnToChosen ? this.matching.findIndex(isChosen) : -1);
  }

  sorted(rows) {
    const { column, sign } = this.order;
    const [name] = column;
    const compare = isNumeric(column) ? (a, b) => a - b : BY_NAME.compare;
    const known = rows.filter((row) => row[name] != null);
    known.sort((a, b) => sign * compare(a[name], b[name]));
    return known.concat(rows.filter((row) => row[name] == null));
  }

  draw(index = -1) {
    const size = this.matching.length <= MOST_UNPAGED_ROWS ? MOST_UNPAGED_ROWS : this.size;
    this.fill(this.pager.slice(this.matching, size, index));
    this.fit();
  }

  // A table that is too wide becomes a card for each row, so that nothing is out of view.
  fit() {
    this.element.classList.remove("cards");
    this.element.classList.toggle("cards", this.table.offsetWidth > this.element.clientWidth + 1);
  }

  print() {
    const left = this.matching.length - this.mostPrinted;
    this.fill(this.matching.slice(0, left > 0 ? 2 * this.size : undefined));
    if (left > 0) this.status.append(` The first ${2 * this.size} of ${WHOLE.format(this.matching.length)} rows.`);
  }

  fill(rows) {
    const lines = rows.map(this.drawRow);
    lines.forEach((line, n) => line.classList.toggle("chosen", !this.narrowed.length && isChosen(rows[n])));
    this.body.replaceChildren(...lines);
    const narrowed = this.narrowed.length ? `Only the rows of ${this.narrowed.join(" and ")}.` : "";
    this.status.textContent = rows.length ? narrowed : `No row matches. ${narrowed}`;
  }

  plainRow(row) {
    const cells = this.columns.map((column) => {
      const [name, heading, format] = column;
      const text = shown(row, column);
      const cell = element("td", { className: format }, canChoose(name, text) ? chooser(name, text) : text);
      cell.dataset.heading = heading;
      cell.classList.toggle("brief", text.length < 24);
      return cell;
    });
    return element("tr", {}, ...cells);
  }
}

const NAMES = { sample: new Set(report.samples), amplicon: new Set(report.amplicons) };

function canChoose(key, name) {
  return Object.hasOwn(NAMES, key) && NAMES[key].has(name);
}

function chooser(key, name) {
  const toggle = () => choose({ [key]: chosen[key] === name ? null : name });
  return button(name, toggle, { className: "name", title: `Follow this ${key} through the report` });
}

function isChosen(row) {
  const key = "sample" in row ? "sample" : "amplicon";
  return chosen[key] !== null && row[key] === chosen[key];
}

// The verdicts are in the page as it was written, so that they can be read without scripts.
function verdictTable(written) {
  const heads = [...written.tHead.rows[0].cells];
  const columns = heads.map((head) => [head.dataset.name, head.textContent.trim(), head.className]);
  const rows = [...written.tBodies[0].rows].map((line) => {
    const row = { line };
    columns.forEach((column, n) => {
      const { dataset, textContent } = line.cells[n];
      const value = dataset.value ?? textContent.trim().replace(/\s+/g, " ");
      row[column[0]] = value === "" ? null : isNumeric(column) ? +value : value;
    });
    return row;
  });
  const drawRow = ({ line, sample }) => {
    line.querySelector("strong.sample")?.replaceWith(chooser("sample", sample));
    return line;
  };
  const table = new Table("Verdicts", columns, { drawRow, size: 25, mostPrinted: Infinity });
  written.parentElement.replaceWith(table.element);
  table.show(rows);
  return table;
}
