/** `import styles from "./styles.css?text"` gives the minified style sheet as a string. */
declare module "*.css?text" {
  const text: string;
  export default text;
}
