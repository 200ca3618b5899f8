// Usage: node scripts/generate.mjs [--check] [PATH_PREFIX...]
// Writes the generated files, or only those under a PATH_PREFIX. With --check, it writes nothing,
// and exits with status 1 if a file is stale.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { buildBundles } from "./bundles.mjs";
import { buildSdkFiles, SDK_DIRECTORY } from "./sdk.mjs";

const { values: options, positionals: prefixes } = parseArgs({
  options: { check: { type: "boolean" } },
  allowPositionals: true,
});
const isSelected = (file) => !prefixes.length || prefixes.some((prefix) => file.startsWith(prefix));

const sdkFiles = isSelected(SDK_DIRECTORY) ? await buildSdkFiles() : [];
for (const [file, content] of [...sdkFiles, ...(await buildBundles(isSelected))]) {
  if (existsSync(file) && readFileSync(file, "utf8") === content) continue;
  if (options.check) {
    console.error(`${file} is stale. Run \`make generate\`.`);
    process.exitCode = 1;
  } else {
    mkdirSync(path.dirname(file), { recursive: true });
    writeFileSync(file, content);
    console.log(`Wrote ${file}`);
  }
}
