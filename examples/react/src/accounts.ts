export interface Account {
  customerId: string;
  customerName: string;
  userId: string;
}

export interface Session extends Account {
  chatUrl: string;
}

/** Both users have the same id. Their chats are separate, because each customer has a workspace. */
export const ACCOUNTS: Account[] = [
  { customerId: "bakery", customerName: "Example Bakery", userId: "1" },
  { customerId: "garage", customerName: "Example Garage", userId: "1" },
];
