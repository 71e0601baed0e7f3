// Prints the share in the margin of some lines and their explanations in the table, as a JSON list.
// Usage: margin.mjs PAGE FILE LINE...
import { withPage } from "./page.mjs";

const [pageFile, file, ...lines] = process.argv.slice(2);

await withPage(pageFile, async (viewer) => {
  await viewer.open();
  const readings = [];
  for (const line of lines) {
    await viewer.go({ file, line });
    const [margin] = await viewer.cells("#source .chosen");
    const [row] = await viewer.cells(".row[aria-selected=true]");
    readings.push({ share: margin.share ?? "", explanation: row?.spent ?? "" });
  }
  console.log(JSON.stringify(readings));
});
