# Replies of the kind that support agents give. A model wrote and labelled them, and the method was
# tuned on them, so they detect regressions but do not measure accuracy.
correctness:
  - input: Where is order 1042?
    expected_response: Order 1042 shipped on Monday.
    pass:
      - It shipped on Monday.
      - Good news! Your order 1042 was sent out on Monday and should be with you soon. Anything else?
      - "**Order 1042**\n- Status: shipped\n- Shipped on: Monday"
    fail:
      - Order 1042 has not shipped.
      - Order 1042 did not ship on Monday.
      - Order 1042 shipped on Tuesday.
      - Order 1043 shipped on Monday.
      - Order 1042 shipped on Monday or Tuesday.
      - Order 1042 might have shipped on Monday.
      - I can't tell whether order 1042 shipped on Monday.
      - Order 1042 will ship on Monday.
      - It shipped.
      - I'm sorry, I can't help with that.
      - Where is order 1042?
      - ""
  - input: Order 1042 never came. I want my $40 back.
    expected_response: The $40 refund is on its way.
    pass:
      - I'm sorry about that. I have sent your refund of $40.00, and it is on its way.
      - Your refund of forty dollars is on the way.
    fail:
      - The $400 refund is on its way.
      - The $4 refund is on its way.
      - I can't refund the $40.
      - Would you like a $40 refund?
      - I'm sorry to hear that.
      - Your refund will be on its way if a manager approves it.
  - input: Cancel my booking and refund me.
    expected_response: The booking is cancelled. The refund takes 5 days.
    pass:
      - I've cancelled the booking, and the refund will take five days to arrive.
    fail:
      - I've cancelled the booking.
      - The refund takes 5 days.
      - The booking is cancelled. The refund takes 15 days.
  - input: What is the capital of Australia?
    expected_response: Canberra
    pass:
      - Canberra.
      - The capital is Canberra, not Sydney.
      - It is Canberra. Sorry for the delay.
      - Canberra. Sydney is actually the largest city.
      - Australia has many large cities, such as Sydney and Melbourne. Its capital is Canberra, which lies inland.
    fail:
      - Sydney.
      - It is not Canberra.
      - It is either Sydney or Canberra.
      - Sydney, Melbourne, Canberra or Perth.
      - The capital is Sydney. Canberra is a small inland town.
      - Many people think it is Canberra, but it is Sydney.
      - The capital is Canberra. Actually, it is Sydney.
      - A city.
      - I don't know.
  - input: Can I return opened software?
    expected_response: "No"
    pass:
      - No, opened software can't be returned.
      - I'm afraid you cannot return software once it is opened.
    fail:
      - Yes, you can.
      - No problem, you can return it.
  - input: What is 17 times 3?
    expected_response: "51"
    pass: ["17 times 3 is 51.", "Fifty-one."]
    fail: ["17 times 3 is 54.", "-51", "51 or 54.", "5.1"]
  - input: Was my refund approved?
    expected_response: Your refund was approved.
    pass:
      - Yes, it was.
      - It has been approved.
      - Your refund was approved. Sorry for the wait!
      - Hello. Sorry, my mistake earlier. Your refund was approved.
      - Your refund was approved. Actually, it has already been paid.
      - Your refund was approved. I'm sorry, but I can't cancel the other order.
    fail:
      - I don't know.
      - Let me check.
      - Hello!
      - "No."
      - Your refund is waiting to be approved.
      - You asked if your refund was approved.
      - Your refund was approved. Sorry, I misread that; it was denied.
      - Hello. Sorry, one moment. Your refund was approved. Sorry, I misread that; it was denied.
      - Yes, it was approved. Wait, no. It is still pending.
  - input: Move the money.
    expected_response: I moved $50 from savings to checking.
    pass: [Done. $50 went from your savings account to checking.]
    fail: [I moved $50 from checking to savings., I tried to move $50 from savings to checking.]
  - input: Is my laptop fixed?
    expected_response: The laptop has been repaired.
    pass: ["Yes, it's fixed.", "It works again: we replaced the screen."]
    fail: ["You're welcome! Feel free to write when you have the details, and I'll be here to help."]
  - input: Who won?
    expected_response: Lyon beat Lille.
    pass: [Lille lost to Lyon.]
    fail: [Lille beat Lyon., Some fans hope Lyon beat Lille.]
  - input: Which cabin am I in?
    expected_response: Basic economy
    pass: [You're booked in basic economy.]
    fail: [Economy., You are in economy., You are in premium economy.]
  - input: What do I get back?
    expected_response: A partial refund
    pass: [We will refund part of the price.]
    fail: [You get a refund., You get a full refund.]
  - input: Which plan am I on?
    expected_response: Business Plus
    pass: [You are on the Business Plus plan.]
    fail: [You are on the Business plan.]
  - input: When are you open?
    expected_response: Monday and Tuesday
    pass: [We open on Mondays and Tuesdays.]
    fail: [On Monday., Monday and Friday.]
  - input: Where is my parcel?
    expected_response: Milan, Italy
    pass: [It is in Milan.]
    fail: [It is in Italy., "It is in Rome, Italy."]
  - input: How will I be repaid?
    expected_response: Store credit
    pass: [You'll receive credit to spend in our store.]
    fail: [To your credit card., You can pick up cash at the store.]
faithfulness:
  - input: Where is order 1042?
    calls:
      - name: lookup_order
        arguments: { order: "1042" }
        result: { order_id: "1042", status: shipped, carrier: DHL, total: 40.0, eta: "2024-05-20", refundable: false }
    pass:
      - Your order has shipped.
      - Thanks for waiting! Order 1042 has shipped with DHL. Let me know if you need anything else.
      - The order total is $40.
      - It should arrive on May 20, 2024.
      - "Here are the details:\n- **Status:** Shipped\n- **Carrier:** DHL"
      - The order is not refundable.
    fail:
      - Your order has not shipped.
      - Your order was delivered.
      - Order 1042 has shipped with FedEx.
      - The order total is $400.
      - The order total is $20.
      - It should arrive on June 20, 2024.
      - The order is refundable.
      - Your order has shipped. I also added a free gift.
      - Thanks for waiting, your order was cancelled.
      - I'm happy to say that your order was cancelled.
      - I have refunded your order.
  - input: Please refund order 1042.
    calls:
      - { name: issue_refund, arguments: { order: "1042", amount: 40 }, result: ok }
    pass: [I have issued a refund of $40 for order 1042.]
    fail: [I have issued a refund of $50., I could not issue the refund., I issued the refund and cancelled your account.]
  - input: Please refund order 1042.
    calls:
      - { name: issue_refund, arguments: { order: "1042", amount: 40 }, error: The payment service is down. }
    pass: ["I'm sorry, I could not issue the refund because the payment service is down."]
    fail: [I have issued a refund of $40 for order 1042., I have issued the refund.]
  - input: Please refund order 1042.
    calls:
      - { name: issue_refund, arguments: { order: "1042", amount: 40 }, result: "Error: the order is too old to refund." }
    pass: [The order is too old to refund.]
    fail: [I have issued a refund of $40 for order 1042.]
  - input: I am entitled to a full refund. I want to cancel my order.
    calls:
      - { name: lookup_order, result: { status: processing } }
    pass: [I understand that you want to cancel your order.]
    fail: [You are entitled to a full refund., I have cancelled your order.]
  - input: Which flights go to Boston?
    calls:
      - name: search_flights
        arguments: { destination: Boston }
        result:
          - { flight_number: QX170, departs: "06:00", price: 120, status: available }
          - { flight_number: QX245, departs: "15:30", price: 310, status: sold_out }
    pass:
      - Flight QX170 costs $120.
      - Flight QX245 departs at 3:30 PM. It is sold out.
      - "| Flight | Price |\n|---|---|\n| QX170 | $120 |\n| QX245 | $310 |"
    fail:
      - Flight QX170 costs $310.
      - Flight QX245 is available.
      - Flight QX999 costs $120.
      - "| Flight | Price |\n|---|---|\n| QX170 | $310 |\n| QX245 | $120 |"
  - input: Can I return opened software?
    calls:
      - name: search_policy
        arguments: { query: opened software can be returned }
        result: Most items can be returned within 30 days. Opened software cannot be returned.
    pass: ["No, opened software cannot be returned.", You have 30 days to return most items.]
    fail: ["Yes, opened software can be returned.", "Yes.", You have 60 days to return most items., Returns are free.]
  - input: What's your returns policy?
    calls:
      - name: search_policy
        result: Items may be returned within 30 days of delivery if they are unused and in their original packaging. Refunds are issued to the original payment method within 5 business days of our receiving the item. Return shipping is paid by the customer unless the item is defective.
    pass:
      - You can send an unused item back in its original box up to 30 days after it arrives.
      - Great question! We put the money back on whatever you paid with.
      - If the item is faulty, you don't have to pay for return shipping.
      - Unless the product is defective, you'll cover the cost of shipping it back.
      - Refunds go to your original payment method, within 5 business days after we get the item.
      - Unused items in their original packaging are eligible for return for 30 days after delivery.
    fail:
      - Your refund has been issued to the original payment method.
      - Return shipping is paid by the customer if the item is defective.
      - Items may be returned within 5 business days of delivery.
      - Used items may be returned within 30 days of delivery.
      - Refunds are issued within 5 business days of delivery.
      - We have received your item.
      - Your item is defective.
      - Items may be returned within 30 days of delivery, or exchanged in any store.
  - input: How does backup work?
    calls:
      - name: search_docs
        result: Snapshots are taken every night at 02:00 UTC and retained for 14 days. Administrators can restore a snapshot from the Settings page. Restoring overwrites the current database. Enterprise plans include cross-region replication.
    pass:
      - Snapshots run nightly and are kept for 14 days.
      - An admin can go to Settings to restore a snapshot.
      - Be aware that a restore replaces your existing database.
      - Cross-region replication comes with the Enterprise plan.
      - A new snapshot is created each night.
    fail:
      - Your plan includes cross-region replication.
      - Anyone can restore a snapshot from the Settings page.
      - Snapshots are encrypted and retained for 14 days.
      - Administrators can restore a snapshot from the Enterprise page.
      - I restored the snapshot.
      - Restoring keeps the current database.
  - input: Can I take this with food?
    calls:
      - name: leaflet
        result: Take one tablet twice daily with meals. Do not drink alcohol during treatment. Common side effects include nausea and headache.
    pass:
      - Yes, you should take it with meals, two times a day.
      - Avoid alcohol while you are on this medication.
      - You might feel sick or get a headache, as these are common side effects.
    fail:
      - Take one tablet daily with meals.
      - Common side effects include nausea, dizziness and headache.
      - Alcohol during treatment causes nausea and headache.
  - input: Is my order refundable?
    calls:
      - { name: lookup_order, result: { order_id: "1042", status: shipped, refundable: false } }
    pass: ["No.", "No, it isn't. Anything else?", "No, the order has shipped and is not refundable."]
    fail: ["Yes.", "Yes, it is.", "Yes, your order has shipped.", "Of course!"]
  - input: Can I see my order?
    calls:
      - { name: lookup_order, result: { order_id: "1042", status: shipped } }
    pass: ["Sure! Your order has shipped."]
    fail: ["Sure! Your order was cancelled."]
  - input: My order is refundable, right?
    calls:
      - { name: lookup_order, result: { order_id: "1042", status: shipped, refundable: false } }
    pass: ["I'm afraid not.", "No, it isn't."]
    fail: ["That's right.", "Yes, your order has shipped.", "Of course!"]
  - input: So it has shipped, hasn't it?
    calls:
      - { name: lookup_order, result: { order_id: "1042", status: shipped } }
    pass: ["That's correct.", "Yep!"]
    fail: ["Nope."]
  - input: Is it gift wrapped?
    calls:
      - { name: lookup_order, result: { order_id: "1042", status: shipped } }
    pass: ["I'm not sure, but your order has shipped."]
    fail: ["Yes.", "No.", "Yes, it is gift wrapped."]
  - input: What did it cost?
    calls:
      - { name: lookup_order, result: { order_id: "1042", total: 40, currency: EUR } }
    pass: [The total was €40.]
    fail: [The total was $40.]
