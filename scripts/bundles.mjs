// Builds the browser bundles that the Python package ships. A workspace in frontend/ declares
// them in its package.json, as `"bundles": { "<output path from the root>": "<entry point>" }`.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { build, transform } from "esbuild";

const readJson = (file) => JSON.parse(readFileSync(file, "utf8"));

const cssTextPlugin = {
  name: "css-text",
  setup(plugin) {
    plugin.onLoad({ filter: /\.css$/ }, async ({ path: file, suffix }) => {
      if (suffix !== "?text") return undefined;
      const { code } = await transform(readFileSync(file), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};

/** Returns the licence of each npm package that one of `inputPaths` belongs to. */
function collectLicenceNotices(inputPaths) {
  const directories = inputPaths.flatMap(
    (inputPath) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(inputPath) ?? [],
  );
  return [...new Set(directories)].sort().map((directory) => {
    const { name, version, main } = readJson(path.join(directory, "package.json"));
    const fileName = readdirSync(directory).find((entry) => /^licen[cs]e/i.test(entry));
    const text = readFileSync(path.join(directory, fileName ?? main), "utf8");
    // Without a licence file, the notice is the comment at the top of the package's main module.
    const notice = fileName ? text : /^\/\*\*(\s+\* Copyright.*?)\*\//s.exec(text)?.[1];
    if (!notice) throw new Error(`The bundled package ${name} has no licence notice.`);
    return `${name} ${version}\n\n${notice.trim()}`;
  });
}

async function buildBundle(entryPoint, outputPath) {
  const { outputFiles, metafile } = await build({
    entryPoints: [entryPoint],
    outfile: outputPath,
    bundle: true,
    minify: true,
    format: "iife",
    target: "es2022",
    legalComments: "none",
    metafile: true,
    write: false,
    plugins: [cssTextPlugin],
  });
  return outputFiles.map((file) => {
    const relativePath = path.relative(".", file.path);
    const notices = collectLicenceNotices(Object.keys(metafile.outputs[relativePath].inputs));
    const header = `/* Generated from ${entryPoint} by \`make generate\`. Do not edit. */\n`;
    const footer = notices.map((notice) => `/*! ${notice.replaceAll("*/", "* /")}\n*/\n`);
    return [relativePath, header + file.text + footer.join("")];
  });
}

/** Returns `[path, content]` for each file of each bundle whose output path passes `isSelected`. */
export async function buildBundles(isSelected) {
  const builds = readdirSync("frontend")
    .map((name) => path.join("frontend", name))
    .filter((directory) => existsSync(path.join(directory, "package.json")))
    .flatMap((directory) =>
      Object.entries(readJson(path.join(directory, "package.json")).bundles ?? {})
        .filter(([outputPath]) => isSelected(outputPath))
        .map(([outputPath, entry]) => buildBundle(path.join(directory, entry), outputPath)),
    );
  return (await Promise.all(builds)).flat();
}
