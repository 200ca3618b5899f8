const PATHS: Record<string, string> = {
  Chat: "M2.5 3.5h11v7.5h-6l-3 2.5V11h-2z",
  Logic: "M2 8h4l3-4h5M6 8l3 4h5",
  AI: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14l-1.5-4.5L2 8l4.5-1.5z",
  Integrations: "M9 2 3.5 9H8l-1 5 5.5-7H8z",
  Plugins: "M3 3h10v10H3zM8 6v4M6 8h4",
  undo: "M5.5 3 2.5 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  redo: "m10.5 3 3 3-3 3M13 6H6.5a3.5 3.5 0 0 0 0 7H9",
  remove: "m4 4 8 8M12 4l-8 8",
  up: "M8 13V3M4 7l4-4 4 4",
};

/** The icon of an action or of a node category. An unknown category gets that of plugins. */
export function Icon({ name }: { name: string }) {
  return (
    <svg className="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name] ?? PATHS.Plugins} />
    </svg>
  );
}

export function IconButton(props: {
  icon: string;
  label: string;
  disabled?: boolean;
  onClick: () => void;
}) {
  const { icon, label, ...buttonProps } = props;
  return (
    <button type="button" className="quiet small" aria-label={label} title={label} {...buttonProps}>
      <Icon name={icon} />
    </button>
  );
}
